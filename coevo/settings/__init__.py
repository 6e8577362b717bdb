"""The keys of campaign.toml, and reading them."""
