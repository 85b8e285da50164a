"""An argument of the wrong type is taken as it was meant, or gets a message."""

import numpy as np
import pytest

import talweg

WEIGHTS = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("arguments", "keywords", "advice"),
    [
        ((WEIGHTS, "sgd"), {}, "a spec is text"),
        (("sgd", None), {}, "give an array"),
        (("sgd", WEIGHTS), {"rules": ["sgd"]}, "give a talweg.CustomRule"),
    ],
)
def test_a_wrong_type_says_what_to_give(arguments, keywords, advice):
    with pytest.raises(TypeError, match=advice):
        talweg.Optimizer(*arguments, **keywords)


def test_one_rule_needs_no_list_but_one_slot_does():
    rule = talweg.CustomRule("lone", "", slots=talweg.Slot("moment"))
    with pytest.raises(talweg.InvalidError, match=r"lone: .* no list of talweg\.Slot"):
        talweg.Optimizer("lone", WEIGHTS, rules=rule)
