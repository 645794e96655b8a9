"""YAML as people mean it: 1e-3 is a number, 007 and a date are text, and no key is given twice."""

import re
from collections import Counter
from typing import Any

import yaml

from fedmm.utils import limits
from fedmm.utils.errors import UserError

TAG = "tag:yaml.org,2002:"
NUMBERS = {
    "int": re.compile(r"[-+]?(0|[1-9][0-9_]*)\Z"),
    "float": re.compile(r"[-+]?(([0-9][0-9_]*\.[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)\Z"),
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in own if tag.endswith(("bool", "null", "merge"))]
        for first, own in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: Any) -> Any:
        waiting = [(node, 0)]
        for count, (each, depth) in enumerate(waiting):  # an alias counts at every use
            if count > limits.CONFIG_VALUES or depth > limits.CONFIG_DEPTH:
                raise RecursionError
            if isinstance(each, yaml.MappingNode):
                keys = Counter(str(key.value) for key, _ in each.value if key.tag != f"{TAG}merge")
                if twice := [key for key, uses in keys.items() if uses > 1]:
                    raise yaml.MarkedYAMLError(None, None, f"found duplicate key {twice[0]}", each.start_mark)
                waiting += [(value, depth + 1) for _, value in each.value]
            elif isinstance(each, yaml.SequenceNode):
                waiting += [(value, depth + 1) for value in each.value]
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    """It quotes whatever would be a number to us, or to any other reader."""


for _kind, _pattern in NUMBERS.items():
    for _resolver in (_Loader, _Dumper):
        _resolver.add_implicit_resolver(f"{TAG}{_kind}", _pattern, list("-+.0123456789"))


def from_yaml(content: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply, or holds too many values, to be settings.") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(re.sub(r'in "<[\w ]+>", (.*):\n.*\n.*\^', r"at \1", str(error)).split())
        raise UserError(f"{origin} is not valid YAML in UTF-8, indented with spaces: {cause}") from error


def to_yaml(settings: Any) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
