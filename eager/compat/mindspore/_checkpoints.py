"""MindSpore's checkpoints, through ``eager.save`` and ``eager.load``."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import eager
from eager.compat._bridge import unsupported
from eager.compat._checks import category_of, choice
from eager.compat._tables import ANY, also, by_name
from eager.compat.mindspore._conventions import lowered
from eager.compat.mindspore._parameter import Parameter
from eager.compat.mindspore._tensor import converted

_EARLIER_NAMES = {"adam_m": "moments1", "adam_v": "moments2"}  # in the face's first checkpoints


@also(crc_check=False)
def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: Any,
    integrated_save: bool = True,  # sharded tensors are always saved whole
    async_save: bool = False,  # the file is complete on return either way
    append_dict: dict[str, Any] | None = None,
    enc_key: Any = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    *,
    format: str = "ckpt",
) -> None:
    """Write a Cell's Parameters, a dict, or a list of ``{"name": ..., "data": ...}``."""
    if enc_key is not None or not integrated_save:
        unsupported("checkpoints that are encrypted or saved in slices")
    entries: list[tuple[Any, Any]]
    if isinstance(save_obj, eager.nn.Cell):
        entries = [(each.name, each) for each in save_obj.get_parameters()]
    elif isinstance(save_obj, dict):
        entries = list(save_obj.items())
    elif isinstance(save_obj, list):
        entries = [(each["name"], each["data"]) if isinstance(each, dict) else (each.name, each) for each in save_obj]
    else:
        raise TypeError(f"save_checkpoint: expected a Cell, a list or a dict, not {type(save_obj).__name__}")
    entries = [entry for entry in entries if choice_func is None or choice_func(entry[0])]
    entries += (append_dict or {}).items()
    if twice := [name for name, uses in Counter(name for name, _ in entries).items() if uses > 1]:
        raise ValueError(f"save_checkpoint: more than one entry is named {twice}; rename the Parameters")
    state = {name: each if isinstance(each, (eager.Tensor, str)) else converted(each) for name, each in entries}
    suffix = choice(("ckpt", "safetensors"), "save_checkpoint: format", format)
    path = f"{os.fspath(ckpt_file_name).removesuffix(f'.{suffix}')}.{suffix}"
    eager.save(path, state, format="mindspore" if state and suffix == "ckpt" else "safetensors")


@also(crc_check=ANY, format=ANY, remove_redundancy=False)  # the file shows its format, and any checksum is checked
def load_checkpoint(
    ckpt_file_name: Any,
    net: Any = None,
    strict_load: bool = False,
    filter_prefix: Any = None,
    dec_key: Any = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: Any = None,
    choice_func: Callable[[str], bool] | None = None,
) -> dict[str, Any]:
    """The Parameters and strings in a checkpoint, by name. With a ``net``, they are loaded into it too."""
    if dec_key is not None:
        unsupported("encrypted checkpoints")
    if not os.path.isfile(ckpt_file_name):
        raise ValueError(f"load_checkpoint: there is no file {os.fspath(ckpt_file_name)!r}")
    wanted = (
        ("",) if specify_prefix is None else (specify_prefix,) if isinstance(specify_prefix, str) else specify_prefix
    )
    unwanted = (filter_prefix,) if isinstance(filter_prefix, str) else filter_prefix or ()
    found = {
        name: each if isinstance(each, str) else Parameter(each, name)
        for name, each in eager.load(ckpt_file_name, device="cpu", format="mindspore").items()
        if name.startswith(tuple(wanted)) and not name.startswith(tuple(unwanted))
        if choice_func is None or choice_func(name)
    }
    if net is not None:
        load_param_into_net(net, found, strict_load)
    return found


@also(remove_redundancy=False)
def load_param_into_net(net: Any, parameter_dict: dict[str, Any], strict_load: bool = False) -> tuple[Any, Any]:
    """Write the Parameters that the dict names, all or none, and list the net's and the dict's that are left over.

    Without ``strict_load``, a name also matches the one entry that ends in it, and dtypes of one kind are converted.
    """
    if not isinstance(net, eager.nn.Cell) or not isinstance(parameter_dict, dict):
        raise TypeError("load_param_into_net: expected a Cell and a dict of Parameters")
    parameters, targets, sources, used, missing = net.get_parameters(), [], [], set(), []
    unclaimed = [] if strict_load else sorted(parameter_dict.keys() - {each.name for each in parameters})
    for each in parameters:
        first, dot, rest = (each.name or "").partition(".")
        earlier = (_EARLIER_NAMES.get(first, first) + dot + rest).replace("bn2d.", "")
        keys = [key for key in (each.name, earlier) if key in parameter_dict][:1]
        keys = keys or [key for key in unclaimed if key.endswith(f".{each.name}")]
        keys = [key for key in keys if not any(key.endswith(f".{x}") for x in keys)]  # an optimizer's, for one of them
        if len(keys) != 1:
            missing += [] if getattr(each, "_is_optional", False) else [each.name]
            if getattr(each, "_follows_count", False) and any(str(x).endswith("global_step") for x in parameter_dict):
                targets.append(each)
                sources.append(eager.ones_like(lowered(each)))
            continue
        source = lowered(converted(parameter_dict[keys[0]]))
        converts = not strict_load or getattr(each, "_is_wide", False)
        alike = converts and category_of(source.dtype) == category_of(each.dtype)
        targets.append(each)
        sources.append(source.astype(each.dtype) if alike else source)
        used.add(keys[0])
    eager.ops.batch_assign(targets, sources)
    if missing:
        logging.getLogger("mindspore").warning("load_param_into_net: the checkpoint has nothing for %s", missing)
    return missing, [key for key in parameter_dict if key not in used]


NAMES = by_name(save_checkpoint, load_checkpoint, load_param_into_net)
