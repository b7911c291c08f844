"""Small models in the style of other frameworks' converters."""
