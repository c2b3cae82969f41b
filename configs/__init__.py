"""The built-in configs. They install as retina_jax.configs."""
