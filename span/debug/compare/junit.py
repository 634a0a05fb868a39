"""A comparison as a JUnit report, which CI systems show."""

from xml.etree import ElementTree

from span.debug.compare.report import Comparison
from span.debug.compare.text import fault_lines
from span.support.quoting import printable


def junit_xml(report: Comparison) -> bytes:
    """One test for the verdict, one for the layers and one for each output. Only "ok" passes."""
    name = " against ".join(report.titles)
    suite = ElementTree.Element("testsuite", name=f"span compare {name}")

    def add(test: str, failure: str | None, kind: str = "mismatch", details: str = "") -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=test)
        if failure is not None:
            ElementTree.SubElement(case, "failure", message=failure, type=kind).text = details

    add("verdict", None if report.ok else report.summary, report.status, str(report))
    faults = [line for fault in report.faults for line in fault_lines(fault, two_models=report.other_mod is not None)]
    add("layers", faults[0].strip() if faults else None, details="\n".join(faults))
    for row in report.outputs:
        figures = ", ".join(f"{metric} {figure:.6g}" for metric, figure in report.metrics[row.name].items())
        add(f"output {printable(row.name)}", None if row.matches else printable(row.note) or "differs", details=figures)
    suite.set("tests", str(len(suite)))
    suite.set("failures", str(len(suite.findall("testcase/failure"))))
    suite.set("errors", "0")
    ElementTree.SubElement(suite, "system-out").text = str(report)
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
