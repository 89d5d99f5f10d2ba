"""Compiles a graph, for one set of input shapes, into a flat list of steps with a memory plan.

simplify          once for each graph: constant folding and dead code elimination
partition         once for each graph: segments, between the nodes whose output shapes depend on data
shape_inference   every value's shape, and its elements where they follow from shapes and constants
rewrite           canonical nodes, and as little data movement as possible
fusion            chains of nodes become prepared layers
destinations      which values are computed directly into an output or a concatenation
program           records the steps
memory_plan       an arena offset for each buffer
"""
