"""Recorded workloads, and the nodes to replay them on.

kinds                       tells a file's kind from its content
sacct, philly, swf, openb   one reader each
machines                    nodes from a shape, a node list or a dump
jobs                        a log's records as pods and gangs for those nodes
"""
