"""The intermediate representation: symbolic tensors, steps, and the builder with which operators emit steps."""
