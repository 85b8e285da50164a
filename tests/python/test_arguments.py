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


@pytest.mark.parametrize("method", ["remove", "reset", "freeze", "roles"])
@pytest.mark.parametrize(("given", "named"), [(None, "None"), (WEIGHTS, "the array")])
def test_arrays_go_by_their_names(method, given, named):
    opt = talweg.Optimizer("sgd", WEIGHTS)
    with pytest.raises(TypeError, match=f"give an array's name or index.* not {named}"):
        getattr(opt, method)(given)
    assert list(opt.params) == ["0"]


def test_none_turns_off_what_can_be_off_and_the_rest_names_default():
    opt = talweg.Optimizer("sgd clip_norm=1", WEIGHTS.astype(np.float16), master=None)
    assert (opt.get("master"), opt.memory("master")) == ("none", 0)
    opt.set(clip_norm=None)
    assert opt.get("clip_norm") == np.inf
    with pytest.raises(talweg.InvalidError, match='or "default" to unset it'):
        opt.set(lr=None)


@pytest.mark.parametrize("dtype", [np.float16, np.dtype(np.float16), "fp16"])
def test_a_dtype_is_a_value(dtype):
    assert talweg.Optimizer("sgd", WEIGHTS, grad_dtype=dtype).get("grad_dtype") == "f16"


def test_minimize_names_the_option_to_use():
    with pytest.warns(RuntimeWarning, match='^use lower in place of "lower_bound"; lbfgs ignores'):
        result = talweg.minimize(lambda x: x @ x, [1.0], options={"lower_bound": 0, "dtype": "f64"})
    assert result.success
