"""Names coevo's top-level packages, from the highest to the lowest."""

OUR_PACKAGES = ("coevo", "meta_agent", "harness_gen", "evaluators", "model_ops", "archive")
