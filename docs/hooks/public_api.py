"""A Griffe extension that shows the API as users meet it, with no private name."""

import re

import griffe

ONLY_RETURNED = ("PairHistogram", "PairTable", "Plan", "PotentialResult", "Triplets")
ENTRY = re.compile(r"(?m)^    \w+(?:, \w+)*:")  # of `Attributes:`, such as "i, j:"


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg, **_):
        modules = list(_modules(pkg))
        self.exported = {
            str(name) for each in modules if "._" not in each.path for name in each.exports or ()
        }
        for module in modules:
            self._tidy(module)

    def _tidy(self, item):
        if item.is_function:
            self._tidy_function(item)
        elif item.is_attribute:
            item.annotation = self._shown(item.annotation)
            if item.parent.is_class or isinstance(item.value, griffe.ExprCall):
                item.value = None
        elif item.is_class:
            _tidy_class(item)
        for member in list(item.members.values()):
            if not (member.is_alias or member.is_module):
                self._tidy(member)
        if item.docstring:  # last, because parsing it copies the annotations of the members
            _tidy_docstring(item.docstring)

    def _tidy_function(self, function):
        function.returns = self._shown(function.returns)
        for parameter in function.parameters:
            parameter.annotation = self._shown(parameter.annotation)
            if str(parameter.default).startswith("_"):
                constant = function.module.members.get(str(parameter.default))
                parameter.default = getattr(constant, "value", "...")
            elif isinstance(parameter.default, griffe.ExprName):
                parameter.default = str(parameter.default)  # a link's title would be a private path
        if _decorated(function, "pair_potential"):  # which is called with other arguments
            function.parent[function.name] = griffe.Attribute(
                function.name, docstring=function.docstring, lineno=function.lineno
            )

    def _shown(self, annotation):
        """As text, since a link's title would be the private path; `None` if it tells nothing."""
        if not isinstance(annotation, griffe.Expr):
            return annotation
        for part in annotation.iterate(flat=True):
            if isinstance(part, griffe.ExprName):
                ours = part.canonical_path.startswith("vicinal.")
                if part.name == "Any" or (ours and part.name not in self.exported):
                    return None
        return str(annotation)


def _tidy_class(kind):
    is_generated = not getattr(kind.members.get("__init__"), "lineno", 0)
    if kind.name in ONLY_RETURNED or (is_generated and _decorated(kind, "init=False")):
        kind.members.pop("__init__", None)
    text = kind.docstring.value if kind.docstring else ""
    described = re.findall(r"\w+", " ".join(ENTRY.findall(text)))
    described.append("args")  # which every exception has
    if "__init__" in kind.members:
        described += [parameter.name for parameter in kind.parameters]
    for name, member in kind.all_members.items():
        if member.is_attribute and not member.docstring and name in described:
            (member.target if member.is_alias else member).parent.members.pop(name)


def _tidy_docstring(docstring):
    # Griffe would take the second name of an entry for a type, and list a result as untyped.
    text = ENTRY.sub(lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), docstring.value)
    docstring.value = re.sub(r"(?m)^Returns:\n +", "**Returns:** ", text)
    for section in docstring.parsed:
        if section.kind is griffe.DocstringSectionKind.other_parameters:
            for keyword in section.value:  # as text, like the annotations of `_shown`
                keyword.annotation = keyword.annotation and str(keyword.annotation)


def _decorated(item, text):
    return any(text in str(decorator.value) for decorator in item.decorators)


def _modules(module):
    yield module
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            yield from _modules(member)
