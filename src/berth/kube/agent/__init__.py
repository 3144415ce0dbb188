"""The node agent: `inspector` reads what kubelet has and holds, `publisher` puts it on the Node."""
