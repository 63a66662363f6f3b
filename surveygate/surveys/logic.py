"""Find a survey's broken skip logic: a jump to no question, or a question that cannot be reached.

`survey.jumps` and `survey.next` are evaluated on each question and on each other object of the reply, because products
also put logic on a page, a block or the whole survey.
"""

import re
from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from surveygate.support.text import truncate_text
from surveygate.surveys.expressions import compile_expression, list_expression_keys, remove_filters, try_search
from surveygate.surveys.jump_conditions import JumpContext, group_rules_by_source, is_always_jumping, list_target_keys
from surveygate.surveys.mapping import iter_members
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import FaultInstance, Survey, normalize_type_name

_END_TARGET = re.compile(
    r"-1|(?:(?:go|skip|jump)?to)?(?:the)?(?:survey|form|quiz)?"
    r"(?:end(?:ing)?|submit|finish(?:ed)?|terminat(?:e|ion)|exit|complet(?:e|ed|ion)|done|stop|close|results?|thank(?:s|you)"
    r"|fi[nm]|fine|ei?nde"
    r"|screen(?:ed)?out|disqualif(?:y|ied)|confirmation)(?:of)?(?:the)?(?:survey|form|quiz|page|screen|card|message)?"
)
_CONTINUE_TARGET = re.compile(r"(?:go)?(?:to)?next(?:question|page|block|section)?|continue|default|none|null")
_ID_FIELD = re.compile(r"(?:\w+_|(?:section|page|block|group|ending|screen))?(?:id|name|key|ref)|title", re.IGNORECASE)
_JUMP_FIELD = re.compile(
    r"(?:default)?(?:next|goto|jump|skip)s?(?:to)?(?:question|page|block|section|step|field)?(?:id|name)?|destination"
)
_TARGET_FIELD = re.compile(r"target(?:question)?(?:id)?|to|then")
_LOGIC_FIELD = re.compile(r"jump|skip|branch|rout")
_MAX_TARGET_CHARACTERS = 80


class _Node(NamedTuple):
    """An object of the reply: a question, a container of questions, or neither, such as an end screen."""

    value: Any
    key: str | None  # under which its parent holds it, unless that is a list
    start_index: int  # of the question at which a jump to it arrives
    question_indices: Sequence[int]  # of the questions that it is or contains
    is_question: bool = False


class LogicReader:
    def __init__(self, mapping: SurveyMapping, proposed: SurveyMapping | None = None) -> None:
        """`proposed` is the head's mapping. Each of its expressions serves only where that of `mapping` finds none."""
        own_mapping = mapping if mapping.has_logic or not proposed else proposed
        head = proposed or own_mapping
        self._expressions = {"id": [own_mapping.id], "jumps": [own_mapping.jumps], "next": [own_mapping.next]}
        self._new_fields = {}
        for name, expression in (("id", head.id), ("jumps", remove_filters(head.jumps)), ("next", head.next)):
            self._new_fields[name] = set(own_mapping.list_new_fields(expression))
            self._expressions[name] += [expression] if self._new_fields[name] else []
        self._searches = {
            expression: compile_expression(expression) if expression else None
            for expressions in self._expressions.values()
            for expression in expressions
        }
        self._jump_fields = set(list_expression_keys(own_mapping.jumps or "@"))
        self._has_next = bool(own_mapping.next)
        self._logic_fields = {
            field
            for expression in filter(None, (*self._expressions["jumps"], *self._expressions["next"]))
            for field in list_expression_keys(expression)
        }

    def read_ids(self, items: Sequence[Any]) -> list[str | None]:
        return [next(iter(list_targets(value)), None) for value in self._evaluate_expression("id", items)]

    def add_logic_faults(self, survey: Survey, document: Any, items: Sequence[Any]) -> Survey:
        """Return `survey` with its `broken_logic` faults. `items` are the JSON values of its questions."""
        if not self._logic_fields:  # only `survey.id` is set
            return survey
        nodes = list_nodes(document, items, self._logic_fields)
        values = [node.value for node in nodes]
        ids, jumps, defaults = self.read_ids(values), *(self._evaluate_expression(n, values) for n in ("jumps", "next"))
        locations = index_locations(nodes, ids)
        targets = {target for value in (*jumps, *defaults) for target in list_targets(value)}
        has_ids = any(ids[: len(items)])
        names = locations.keys() if has_ids else {*locations, *list_item_names(items)}
        unmapped_parts = ["id"] if targets & (names - locations.keys()) else []
        unmapped_parts += ["jumps"] if list_jump_paths(document, names - targets) else []
        if unmapped_parts:
            return survey._replace(unmapped_parts=(*survey.unmapped_parts, *unmapped_parts))
        if not targets:
            return survey
        has_numeric_ids = any(id_ and id_.isdecimal() for id_ in ids[: len(items)])
        graph = _Graph(survey, locations, allows_positions=not has_numeric_ids)
        for node, conditional_value, default_value in zip(nodes, jumps, defaults, strict=True):
            if conditional_value is not None or default_value is not None:
                graph.add_jumps(node, list_targets(conditional_value), default_value)
        context = JumpContext(self._jump_fields, targets, set(map(str.casefold, locations)), not self._has_next)
        rules_by_source = group_rules_by_source(document, self._jump_fields)
        for node, id_, conditional_value in zip(nodes, ids, jumps, strict=True):
            rules = rules_by_source.get(id_) if node.is_question else None
            if (rules or conditional_value) and node.question_indices and node.value is not document:
                options = survey.questions[node.start_index].options if node.is_question else ()
                if is_always_jumping(node.value, rules or {}, context._replace(own_id=id_ or "", options=options)):
                    graph.closed_indices.add(max(node.question_indices))
        return survey._replace(faults=(*survey.faults, *graph.list_faults()))

    def _evaluate_expression(self, name: str, values: Sequence[Any]) -> list[Any]:
        """The head's expression needs a field that only it names, so that it cannot invent ids or jumps."""
        base_search, *head_searches = (self._searches[expression] for expression in self._expressions[name])
        results = [try_search(base_search, value) for value in values] if base_search else [None] * len(values)
        if not (head_search := next(iter(head_searches), None)) or list_targets(results):
            return results
        return [
            try_search(head_search, value)
            if any(path[-1] in self._new_fields[name] for path, _ in iter_members(value))
            else None
            for value in values
        ]


class _Graph:
    """The transitions between questions. Where one is uncertain it is included, so that no fault is a guess."""

    def __init__(self, survey: Survey, locations: dict[str, set[int]], allows_positions: bool) -> None:
        self._questions, self._locations, self._allows_positions = survey.questions, locations, allows_positions
        self._successors = defaultdict[int | None, list[set[int]]](list, {None: [{0}]})  # None is the start
        self.closed_indices: set[int] = set()  # the questions that never continue to the following one
        self._faults: dict[int | str, FaultInstance] = {}  # by question index, or by target outside a question

    def add_jumps(self, node: _Node, jump_targets: Sequence[str], default_value: Any) -> None:
        last_index = max(node.question_indices, default=None)
        default_targets = list_targets(default_value)
        self._add_edges(node, node.question_indices or [None], jump_targets)
        self._add_edges(node, [last_index], default_targets)
        if default_targets and last_index is not None:
            question = self._questions[last_index]
            covers_options = node.is_question and len(default_targets) >= len(question.options) > 0
            if covers_options or not isinstance(default_value, list | dict):
                self.closed_indices.add(last_index)

    def list_faults(self) -> list[FaultInstance]:
        if self._faults:  # the intended target is unknown, and so is what it would reach
            return list(self._faults.values())
        reached_indices: set[int | None] = set()
        pending_indices: list[int | None] = [None]
        while pending_indices:
            if (index := pending_indices.pop()) not in reached_indices:
                reached_indices.add(index)
                for indices in self._successors[index]:
                    pending_indices += indices
                    indices.clear()  # the questions of a container share one set
                if index is not None and index < len(self._questions) and index not in self.closed_indices:
                    pending_indices.append(index + 1)
        return [
            FaultInstance("broken_logic", index, "no answer leads to this question")
            for index in range(len(self._questions))
            if index not in reached_indices
        ]

    def _add_edges(self, node: _Node, source_indices: Sequence[int | None], targets: Sequence[str]) -> None:
        last_index, successors = max(node.question_indices, default=0), set[int]()
        for target in targets:
            if (indices := self._resolve_target(target, last_index)) is None:
                excerpt = f"jumps to “{truncate_text(target, _MAX_TARGET_CHARACTERS)}”, which does not exist"
                index = node.start_index if node.is_question else None
                self._faults.setdefault(
                    target if index is None else index, FaultInstance("broken_logic", index, excerpt)
                )
            successors.update(indices or ())
        for source_index in source_indices if successors else ():
            self._successors[source_index].append(successors)

    def _resolve_target(self, target: str, source_index: int) -> Set[int] | None:
        """Return the indices at which a jump to `target` may arrive, or None if it names nothing."""
        if target in self._locations:
            return self._locations[target]
        if self._allows_positions and re.fullmatch(r"\d{1,4}", target) and int(target) <= len(self._questions):
            return {int(target), max(int(target) - 1, 0)}  # it may count from 0 or from 1
        if _END_TARGET.fullmatch(name := target if target == "-1" else normalize_type_name(target).strip("#$@<>[]")):
            return set()
        return {source_index + 1} if _CONTINUE_TARGET.fullmatch(name) else None


def list_nodes(document: Any, items: Sequence[Any], logic_fields: Set[str] = frozenset()) -> list[_Node]:
    """Return a node for each of `items`, and then for each object that is neither in a question nor in its logic."""
    index_by_id = {id(item): index for index, item in enumerate(items)}
    nodes = [_Node(item, None, index, [index], True) for index, item in enumerate(items)]
    visited_indices: list[int] = []

    def visit_value(value: Any, key: str | None, is_excluded: bool) -> None:
        offset, own_index = len(visited_indices), index_by_id.get(id(value))
        following_index = visited_indices[-1] + 1 if visited_indices else 0
        visited_indices.extend([] if own_index is None else [own_index])
        for child_key, child in value.items() if isinstance(value, dict) else ((None, child) for child in value):
            if isinstance(child, dict | list):
                visit_value(child, child_key, is_excluded or own_index is not None or child_key in logic_fields)
        indices = visited_indices[offset:]
        if own_index is not None:
            nodes[own_index] = nodes[own_index]._replace(key=key)
        elif isinstance(value, dict) and (indices or not is_excluded):
            nodes.append(_Node(value, key, min(indices, default=following_index), indices))

    visit_value(document, None, False)
    return nodes


def index_locations(nodes: Sequence[_Node], ids: Sequence[str | None]) -> dict[str, set[int]]:
    """Return the question indices at which a jump to each name arrives. `ids` has the mapped id of each node."""
    locations = defaultdict(set)
    for node, id_ in zip(nodes, ids, strict=True):
        for name in filter(None, (id_, node.key, *([] if node.is_question else list_item_names([node.value])))):
            locations[name].add(node.start_index)
    return dict(locations)


def list_item_names(items: Sequence[Any]) -> list[str]:
    fields = (field for item in items if isinstance(item, dict) for field in item.items())
    return [str(value) for key, value in fields if type(value) in (str, int) and _ID_FIELD.fullmatch(key)]


def list_jump_paths(value: Any, names: Set[str]) -> list[tuple[str, ...]]:
    """Return the path of each field in `value` that is named like a jump, and whose target is one of `names`."""
    paths = []
    for path, member in iter_members(value):
        if type(member) in (str, int) and str(member) in names:
            key, parent_keys = normalize_type_name(path[-1]), "".join(path[:-1]).casefold()
            if _JUMP_FIELD.fullmatch(key) or (_TARGET_FIELD.fullmatch(key) and _LOGIC_FIELD.search(parent_keys)):
                paths.append(path)
    return paths


def list_targets(value: Any) -> list[str]:
    """Return the strings and integers in `value`, at any depth, as strings. Of a rule, return only the target."""
    if isinstance(value, list | dict):
        if isinstance(value, dict):  # a rule, a reference such as {"type": "question", "id": "q3"}, or a map of answers
            keys = ["id"] if value.keys() - {"type", "kind"} == {"id"} else list_target_keys(value) or value
            value = [value[key] for key in keys]
        return [target for member in value for target in list_targets(member)]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return [str(value)] if type(value) in (str, int) and value != "" else []
