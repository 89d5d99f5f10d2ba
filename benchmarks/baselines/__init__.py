"""The inference engines that pyconv is compared with. Each runs in float32, at its fastest settings."""
