"""A kernel's record as its functions see it: with the promised constants, and by reference."""

from collections.abc import Mapping
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):
    """A pointer to a record. It is optimized away, since all functions are inlined."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"reference_to_{record.instance_class.__name__}")

    @property
    def key(self) -> Any:
        return self.record


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())


def _passed_as(kind: Any) -> Any:
    is_by_reference = hasattr(getattr(kind, "instance_class", None), "is_by_reference")
    return _Reference(kind) if is_by_reference else kind


@infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return _passed_as(dict(zip(kind.record.fields, kind.record.types, strict=True))[name])


@lower_getattr_generic(_Reference)
def _lower_field(_context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    index = kind.record.fields.index(name)
    field = cgutils.gep_inbounds(builder, pointer, 0, index)
    is_record = isinstance(_passed_as(kind.record.types[index]), _Reference)
    return field if is_record else builder.load(field)


def preparer(record: Any, constants: Mapping[str, int]) -> Any:
    """A device function that turns a launch's parameters into the kernel's argument."""
    passed = _passed_as(record)

    @intrinsic
    def prepared(_context: Any, _record: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            (value,) = args
            for name, constant in constants.items():
                kind, path = record, []
                for part in name.split("."):
                    path.append(kind.fields.index(part))
                    kind = kind.types[path[-1]]
                value = builder.insert_value(value, llvm.IntType(64)(constant), path)
            return value if passed == record else cgutils.alloca_once_value(builder, value)

        return passed(record), emit

    return prepared
