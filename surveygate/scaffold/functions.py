"""List the outermost functions of a Python, JavaScript, TypeScript or PHP file."""

import ast
import posixpath
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import tree_sitter_php
from tree_sitter import Language, Node, Parser

from surveygate.sources.code import typescript_tree
from surveygate.sources.code.syntax import get_field, get_line_number, get_text, list_operands

_DECLARATION_NODE_TYPES = ("function_declaration", "function_definition", "method_definition", "method_declaration")
_BINDING_NODE_TYPES = ("variable_declarator", "public_field_definition")
_EXPORT_WRAPPER_NODE_TYPES = ("lexical_declaration", "variable_declaration")


@dataclass(frozen=True)
class Function:
    name: str
    class_name: str  # "" unless it is a method
    parameters: tuple[str, ...]  # the source text of the required parameters
    line_range: range
    is_async: bool = False  # in Python
    export_kind: str = ""  # "named" or "default" for an undecorated top-level function that can be imported

    def __str__(self) -> str:
        return f"{self.class_name}.{self.name}".lstrip(".")


def find_enclosing_function(path: str, source_text: str, line_numbers: Iterable[int]) -> dict[int, Function | None]:
    """Return the outermost function around each of `line_numbers`."""
    functions = _list_functions(path, source_text)
    return {
        line_number: next((function for function in functions if line_number in function.line_range), None)
        for line_number in line_numbers
    }


def _list_functions(path: str, source_text: str) -> list[Function]:
    """Return the functions and methods that no other function contains, or an empty list on a syntax error."""
    suffix = posixpath.splitext(path)[1]
    try:
        if suffix == ".py":
            with warnings.catch_warnings(action="ignore"):
                return list(_iter_python_functions(ast.parse(source_text)))
        if suffix == ".php":
            root = Parser(Language(tree_sitter_php.language_php())).parse(source_text.encode()).root_node
        else:
            root = typescript_tree.parse_typescript(source_text, not suffix.endswith("ts"))
        return list(_iter_tree_sitter_functions(root))
    except SyntaxError, ValueError, RecursionError:
        return []


def _iter_python_functions(parent: ast.AST, class_name: str = "") -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            positional = [*node.args.posonlyargs, *node.args.args]
            required = list(map(ast.unparse, positional[: len(positional) - len(node.args.defaults)]))
            keyword_only = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
            required += [f"*, {ast.unparse(argument)}" for argument, default in keyword_only if default is None]
            is_exported = isinstance(parent, ast.Module) and not node.decorator_list and not node.name.startswith("_")
            line_range, is_async = range(node.lineno, (node.end_lineno or 0) + 1), type(node) is ast.AsyncFunctionDef
            yield Function(node.name, class_name, tuple(required), line_range, is_async, "named" * is_exported)
        elif isinstance(node, ast.stmt):
            yield from _iter_python_functions(node, node.name if isinstance(node, ast.ClassDef) else class_name)


def _iter_tree_sitter_functions(parent: Node, class_name: str = "", export_kind: str = "") -> Iterator[Function]:
    for node in parent.named_children:
        definition = get_field(node, "value") if node.type in _BINDING_NODE_TYPES else node
        if node.type in _DECLARATION_NODE_TYPES or (node.type in _BINDING_NODE_TYPES and "function" in definition.type):
            name, parameters = get_text(get_field(node, "name")), _list_required_parameters(definition)
            line_range = range(get_line_number(node), node.end_point[0] + 2)
            yield Function(name, class_name, parameters, line_range, export_kind=export_kind)
        elif node.type == "export_statement" and parent.type == "program":
            is_default = get_text(node).startswith("export default")
            yield from _iter_tree_sitter_functions(node, class_name, "default" if is_default else "named")
        else:
            inner_class_name = get_text(get_field(node, "name")) if node.type == "class_declaration" else class_name
            inner_export_kind = export_kind if node.type in _EXPORT_WRAPPER_NODE_TYPES else ""
            yield from _iter_tree_sitter_functions(node, inner_class_name, inner_export_kind)


def _list_required_parameters(definition: Node) -> tuple[str, ...]:
    parameter_list = definition.child_by_field_name("parameters")
    nodes = list_operands(parameter_list) if parameter_list else [get_field(definition, "parameter")]
    return tuple(get_text(node) for node in nodes if node.type != "optional_parameter" and not _has_default_value(node))


def _has_default_value(parameter: Node) -> bool:
    return any(child.type == "=" for child in parameter.children)
