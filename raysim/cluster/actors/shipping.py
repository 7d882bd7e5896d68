"""Objects from a user's own modules, sent whole to actors that cannot import them."""

import contextlib
import sys
from collections.abc import Iterator

from ray import cloudpickle

from raysim.job.user_code.tracebacks import is_users_file


@contextlib.contextmanager
def users_modules_by_value() -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if str(
            file := vars(module).get("__file__") if hasattr(module, "__dict__") else ""
        ).endswith(".py")
        and is_users_file(str(file))
        and getattr(module, "__name__", None) == name
        and name not in already
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
