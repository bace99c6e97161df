"""Prints the signature of every version of ONNX's operators, for `src/export/schemas.txt`. Needs the package `onnx`."""

from collections.abc import Sequence

import onnx
from onnx.defs import OpSchema

HEADER = """# The signatures of ONNX's operators, from the package `onnx` (Apache-2.0), printed by schemas.py.
# `@ OPSET IR` gives the least IR version for an opset. Any other line is `NAME SINCE|INPUTS|OUTPUTS|ATTRIBUTES`, or only
# `NAME SINCE` if the operator is deprecated from then on. An input or output is a hexadecimal set of element types,
# followed by `?` if it is optional or `*` if it stands for many. An attribute has its kind, and `!` if it is required."""

CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}
MARKS = {OpSchema.FormalParameterOption.Optional: "?", OpSchema.FormalParameterOption.Variadic: "*"}


def parameters(formals: Sequence[OpSchema.FormalParameter]) -> str:
    return " ".join(
        f"{sum(1 << CODES[t] for t in it.types if t in CODES):x}{MARKS.get(it.option, '')}" for it in formals
    )


def signature(schema: OpSchema) -> str:
    attributes = (
        f"{name}:{it.type.value}{'!' * it.required}"  # type: ignore[attr-defined]  # The stubs omit `value`.
        for name, it in sorted(schema.attributes.items())
    )
    return (
        "" if schema.deprecated else f"|{parameters(schema.inputs)}|{parameters(schema.outputs)}|{' '.join(attributes)}"
    )


def main() -> None:
    print(HEADER)
    for opset in range(1, onnx.defs.onnx_opset_version() + 1):
        rows = [row for row in onnx.helper.VERSION_TABLE if row[2] >= opset]
        print("@", opset, rows[0][1] if rows else onnx.IR_VERSION)
    schemas = [it for it in onnx.defs.get_all_schemas_with_history() if not it.domain]
    last = ("", "")
    for schema in sorted(schemas, key=lambda it: (it.name, it.since_version)):
        if last != (last := (schema.name, signature(schema))):
            print(f"{schema.name} {schema.since_version}{last[1]}")


if __name__ == "__main__":
    main()
