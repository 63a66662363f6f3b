"""The inputs and outputs that the CLI passes to `init`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class InitOptions:
    """The command-line flags of `init`, and its environment."""

    sources: Sequence[str] = ()
    model: str | None = None
    action: str | None = None
    capture: str | None = None
    by_hand: bool = False
    types: Sequence[str] = ()
    trial: bool = True
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    command: str | None = None


@dataclass(frozen=True)
class Console:
    print_paragraph: Callable[[str], None]
    print_verbatim: Callable[[str], None]  # for text that the user copies, which must not be wrapped
    read_line: Callable[[str], str] | None = None  # takes a prompt; None without a terminal

    def select_option(self, question: str, options: Sequence[str]) -> str | None:
        """Return the option that the user enters by name or number, or None for an empty line or no terminal."""
        option_by_number = {str(number): option for number, option in enumerate(options, 1)}
        while self.read_line:
            self.print_paragraph(question)
            self.print_verbatim("\n".join(f"  {number}. {option}" for number, option in option_by_number.items()))
            answer = self.read_line("Number, or Enter for none: ").strip()
            if not answer or answer in option_by_number or answer in options:
                return option_by_number.get(answer, answer) or None
        return None
