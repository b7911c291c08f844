"""Prints the operator schemas of the installed onnx as JSON, for internal/testkit/schemadiff."""

import json
import sys
from typing import Any

from onnx import AttributeProto, defs, helper

UNBOUNDED = 2**31 - 1


def attribute(a: defs.OpSchema.Attribute) -> dict[str, Any]:
    """Describe an attribute, with its default if that is a number or a string."""
    default = None
    if a.default_value.type in (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING):
        default = helper.get_attribute_value(a.default_value)
    return {
        "type": str(a.type).removeprefix("AttrType."),
        "default": default.decode() if isinstance(default, bytes) else default,
    }


def counts(least: int, most: int) -> dict[str, int]:
    """Describe how many inputs or outputs there may be, with -1 for no bound."""
    return {"min": least, "max": -1 if most == UNBOUNDED else most}


def describe(s: defs.OpSchema) -> dict[str, Any]:
    """Describe one version of an operator."""
    return {
        "domain": s.domain,
        "name": s.name,
        "since": s.since_version,
        "deprecated": s.deprecated,
        "inputs": counts(s.min_input, s.max_input),
        "outputs": counts(s.min_output, s.max_output),
        "attributes": {name: attribute(a) for name, a in s.attributes.items()},
    }


if __name__ == "__main__":
    json.dump([describe(s) for s in defs.get_all_schemas_with_history()], sys.stdout)
