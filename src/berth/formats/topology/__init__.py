"""The network's `trees`, and what each system lets a pod ask of them. `constraints` joins those."""
