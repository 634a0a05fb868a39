"""Exact lists of the cases that a long suite is known to fail."""


def assert_known_failures(failures, known, ran=None):
    """`failures` maps each failed case to its message, and `known` maps a case to a part of that message.

    A new failure, a failure for another reason and a listed case that passes are all errors. `ran` are the cases
    that were tried, where that is not all of them.
    """
    problems = [
        f"{case} fails: {message}" + (f"; it is listed for {known[case]!r}" if case in known else "")
        for case, message in failures.items()
        if case not in known or known[case] not in str(message)
    ]
    fixed = [case for case in known if case not in failures and (ran is None or case in ran)]
    problems += [f"{case} passes: take it off the list" for case in fixed]
    assert not problems, "\n".join(problems)
