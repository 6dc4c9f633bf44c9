"""Registers our regressor with onnxmltools, which finds a converter by a model's exact type."""

import importlib
from types import ModuleType
from typing import Protocol

from xgboost.sklearn import XGBRegressor

from .compat import Config

_OPERATOR_NAME = "LeafrefitXGBRegressor"


class _Operator(Protocol):
    raw_operator: XGBRegressor


def register_converter(parser: ModuleType, regressor_type: type) -> None:
    """`parser` is the module in which onnxmltools maps a model's type to an operator name."""
    registry = importlib.import_module("onnxmltools.convert.common._registration")

    def calculate_shapes(operator: _Operator) -> None:
        registry.get_shape_calculator("XGBRegressor")(operator)

    def convert_operator(scope: object, operator: _Operator, container: object) -> None:
        operator.raw_operator = _create_native_regressor(operator.raw_operator)
        registry.get_converter("XGBRegressor")(scope, operator, container)

    parser.xgboost_operator_name_map[regressor_type] = _OPERATOR_NAME
    registry.register_shape_calculator(_OPERATOR_NAME, calculate_shapes, overwrite=True)
    registry.register_converter(_OPERATOR_NAME, convert_operator, overwrite=True)


def _create_native_regressor(model: XGBRegressor) -> XGBRegressor:
    """Return a copy with the stored objective's name, from which the converter reads the link."""
    config = Config(model.get_booster())
    if config.output_count > 1:
        raise ValueError(
            "onnxmltools converts several outputs incorrectly: expected a model with 1 output; "
            f"got {config.output_count}. Convert each Booster of leafrefit.split_outputs(model)"
        )
    native = XGBRegressor()
    native.__dict__.update(vars(model), objective=config.objective["name"], kwargs={})
    return native
