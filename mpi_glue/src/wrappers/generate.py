#!/usr/bin/env python3
"""Prints what is made from calls.ini: wrappers, the library's own calls, or the manual."""

import argparse
import configparser
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

FORMS = ("blocking", "nonblocking", "persistent")
OWNERS = {"MPI_Comm": "of_comm", "MPI_Win": "of_win", "MPI_File": "of_file"}
NOTICE = "Made from mpi_glue/src/wrappers/calls.ini by generate.py. Edit those, not this."

# The parameters that give a buffer, its count and its datatype. For each buffer, the last that a
# call has is taken. A count of zero stands for an array of them.
PAYLOADS = [tuple(text.split()) for text in (
    "sendbuf 0", "recvbuf 0",
    "sendbuf count datatype", "sendbuf recvcount datatype", "sendbuf sendcount sendtype",
    "recvbuf count datatype", "recvbuf recvcount datatype", "recvbuf recvcount recvtype",
    "buf count datatype", "buffer count datatype", "inoutbuf count datatype",
    "inbuf incount datatype", "outbuf outcount datatype",
    "origin_addr target_count target_datatype")]

Family = dict[str, str]


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    large_type: str


@dataclass(frozen=True)
class Call:
    name: str
    form: str
    parameters: list[Parameter]
    needs: list[str]
    family: Family

    def signature(self, name: str) -> str:
        declared = ", ".join(f"{one.type} {one.name}" for one in self.parameters)
        return f"int {name}({declared})"

    def invocation(self, name: str) -> str:
        return f"{name}({', '.join(one.name for one in self.parameters)})"

    def guarded(self, text: str) -> str:
        return f"#if {' && '.join(self.needs)}\n{text}#endif\n" if self.needs else text


def parse_parameter(text: str, types: dict[str, str]) -> Parameter:
    given, _, name = " ".join(text.split()).rpartition(" ")
    if given in ("", "const"):
        given = f"{given} {types[name]}".strip()
    small, _, large = given.partition("|")
    return Parameter(name, small, large or small)


def forms_of(family: Family, types: dict[str, str]) -> Iterator[Call]:
    needs = [family["needs"]] if "needs" in family else []
    for form in FORMS:
        listed = family.get("parameters", "").split(",") + [family.get(f"{form}_adds", "")]
        if form != "blocking":
            listed.append("request")
        parameters = [parse_parameter(text, types) for text in listed if text]
        large = [replace(one, type=one.large_type) for one in parameters]
        for name in family.get(form, "").split():
            call = Call(name, form, parameters, needs, family)
            # Persistent collectives came with MPI 4. Open MPI 4 has them as an extension.
            if form == "persistent" and "persistent_adds" in family:
                yield replace(call, needs=["XE_MPI_4"])
                yield replace(call, name=name.replace("MPI_", "MPIX_"), needs=["XE_MPIX_INIT"])
            else:
                yield call
            if large != parameters:
                yield Call(f"{name}_c", form, large, needs + ["XE_LARGE_COUNTS"], family)


def read_calls(path: Path) -> list[Call]:
    table = configparser.ConfigParser(interpolation=None, delimiters=["="])
    table.optionxform = str  # type: ignore[assignment]
    table.read_string(path.read_text())
    types = {name: kind for kind, names in table["types"].items() for name in names.split()}
    families: dict[str, Family] = {}
    for title in table.sections()[1:]:
        own = dict(table[title])
        model = families[own["like"]] if "like" in own else {}
        families[title] = {key: model[key] for key in model if key not in FORMS} | own
    return [call for family in families.values() for call in forms_of(family, types)]


def form_of(call: Call) -> str:
    if call.form != "blocking":
        return f"{call.form}(request)"
    has_status = any(one.name == "status" for one in call.parameters)
    return "blocking(status)" if has_status else "blocking()"


def result_of(call: Call) -> str:
    if "plan" not in call.family:
        handler = call.family["handler"].replace("\n", "\n      ")
        return re.sub(r"\bform\b", form_of(call), handler)
    plan = call.family["plan"].replace("\n", "\n        ")
    planner = f"[&]([[maybe_unused]] Call& call) {{\n    {plan};\n  }}"
    return f"run(site, {form_of(call)}, {planner}, library)"


def wrapper(call: Call) -> str:
    result = result_of(call)
    library = call.invocation(f"P{call.name}")
    body = ""
    if re.search(r"\bsite\b", result):
        owners = [f"Owner::{OWNERS[one.type]}({one.name})"
                  for one in call.parameters if one.type in OWNERS]
        body += f'  const Site site{{"{call.name}", {(owners or ["Owner()"])[0]}}};\n'
    if re.search(r"\blibrary\b", result):
        body += f"  const auto library = [&] {{ return {library}; }};\n"
    body += f"  return {result};\n"

    handler = ""
    when = call.family.get("when", "true")
    if when != "true":
        # The handler stays out of line, so that a call that needs none is a test and a jump.
        name = f"handle_{call.name}"
        handler = f"[[gnu::noinline]] static {call.signature(name)} {{\n{body}}}\n"
        body = f"  if ({when})\n    return {call.invocation(name)};\n  return {library};\n"
    twin = call.name
    if re.search(r"\bentry\b", result):
        twin = f"enter_P{call.name}"
        named = '  const char* const entry = "{}";\n'.format
        handler += f'extern "C" {call.signature(twin)} {{\n{named("P" + call.name)}{body}}}\n'
        body = named(call.name) + body
    exported = 'extern "C" [[gnu::visibility("default")]]'
    return call.guarded(
        f"namespace xe::glue {{\n{handler}"
        f"{exported} {call.signature(call.name)} {{\n{body}}}\n}}\n"
        f'{exported} [[gnu::alias("{twin}")]] {call.signature("P" + call.name)};\n')


def wrappers(calls: list[Call]) -> str:
    return "\n".join([f'// {NOTICE}\n#include "wrappers/handlers.hpp"\n', *map(wrapper, calls)])


def library_calls(calls: list[Call]) -> str:
    line = 'inline constinit LibraryCall<decltype(::P{0})> P{0}{{"P{0}"}};\n'
    return f"// {NOTICE}\n" + "".join(call.guarded(line.format(call.name)) for call in calls)


def payload_of(call: Call) -> str:
    """The buffer whose memory and size the profile gives: this rank's own block of a collective."""
    names = {one.name for one in call.parameters}
    by_buffer = {parts[0]: f"{{{', '.join(parts)}}}" for parts in PAYLOADS
                 if names >= set(parts) - {"0"}}
    found = list(by_buffer.values())
    if "scatter" in call.name.lower() and "root" in names:
        found.reverse()
    if not found:
        return "{}"
    payload = found[0] if len(found) == 1 else f"unless_in_place({found[0]}, {found[1]})"
    return f"with_root(root, {payload})" if "root" in names else payload


def profiled_call(call: Call) -> str:
    text = ""
    for name in (call.name, f"P{call.name}"):
        text += textwrap.dedent(f"""\
            extern "C" [[gnu::visibility("default")]] {call.signature(name)} {{
              static const auto next = reinterpret_cast<decltype(&{name})>(next_symbol("{name}"));
              return measure("{call.name}", {payload_of(call)}, [&] {{
                return {call.invocation("next")};
              }});
            }}
            """)
    return call.guarded(text)


def profiled(calls: list[Call]) -> str:
    head = f'// {NOTICE}\n#include "profile/measure.hpp"\n\nusing namespace xe::profile;\n'
    return "\n".join([head, *map(profiled_call, calls)])


def manual(calls: list[Call]) -> str:
    names: dict[str, list[str]] = {}
    for call in calls:
        if "path" in call.family and not {"XE_LARGE_COUNTS", "XE_MPIX_INIT"} & set(call.needs):
            names.setdefault(call.family["path"], []).append(f"`{call.name}`")
    rows = "".join(f"| {path} | {', '.join(found)} |\n" for path, found in names.items())
    return textwrap.dedent(f"""\
        <!-- {NOTICE} -->
        # The path of device memory in each MPI call

        The large-count forms, and Open MPI's `MPIX_` persistent collectives, take the same paths.
        [mpi.md](mpi.md) and [collectives.md](collectives.md) explain them.

        | Path | Calls |
        |---|---|
        """) + rows


def main() -> None:
    outputs = {output.__name__: output for output in (wrappers, profiled, library_calls, manual)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", choices=outputs)
    output = outputs[parser.parse_args().output]
    print(output(read_calls(Path(__file__).with_name("calls.ini"))), end="")


if __name__ == "__main__":
    main()
