import dataclasses

import numpy as np
import pytest

import talweg
from talweg import CustomOption, CustomRule, Slot

QHM = CustomRule(
    "qhm",
    """
    vec rule_update(vec w, vec g, State *s, Options o)
    {
        s->exp_avg = blend(s->exp_avg, g, o.one_minus_beta);
        const vec mix = (1 - o.nu) * g + o.nu * s->exp_avg;
        return w - o.lr * (o.way == 1 ? sign_of(mix) : mix) * (o.twice ? 2 : 1);
    }
    """,
    options=[
        CustomOption("beta", 0.5, "[0, 1)", "decay"),
        CustomOption("nu", 1, "[0, 1]"),
        CustomOption("way", "plain", choices=["plain", "sign"]),
        CustomOption("twice", False),
    ],
    slots=[Slot("exp_avg", initial=2)],
    defaults="lr=0.25",
)


def test_a_rule_steps_with_its_options_and_resumes(tmp_path):
    w, b = np.zeros(3, np.float32), np.zeros(1, np.float32)
    opt = talweg.Optimizer("qhm", {"w": w}, nu=0.5, rules=[QHM])
    opt.add_group("signs", {"b": b}, way="sign", twice=True)
    opt.step([np.full(3, 4.0), np.full(1, 4.0)])
    assert (list(w), list(b)) == ([-0.25 * (2 + 1.5)] * 3, [-0.5])
    assert list(opt.read("w", "exp_avg")) == [3] * 3
    assert (opt.get("way", "signs"), opt.get("twice"), opt.get("lr")) == ("sign", False, 0.25)
    opt.save(tmp_path / "run")
    opt.write("w", "exp_avg", [0, 0, 0])
    opt.load(tmp_path / "run")
    assert list(opt.read("w", "exp_avg")) == [3] * 3


def test_two_optimizers_keep_their_own_rules_of_one_name():
    first, later, other = (np.zeros(1, np.float32) for _ in range(3))
    opt = talweg.Optimizer("sgd lr=1", first, rules=[QHM])
    source = "vec rule_update(vec w, vec g, State *s, Options o) { return w + 7; }"
    rival = talweg.Optimizer("qhm", other, rules=[CustomRule("qhm", source)])
    opt.add_group("later", {"later": later}, "qhm lr=1")
    opt.step({"later": [4.0]})
    rival.step([[4.0]])
    assert (later[0], other[0]) == (-3, 7)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"name": "adam"}, talweg.InvalidError, "built-in"),
        ({"slots": ["exp_avg"]}, talweg.InvalidError, "talweg.Slot"),
        ({"slots": [Slot("exp_avg", "sined")]}, talweg.InvalidError, "kinds: signed"),
        ({"options": [CustomOption("way", "up")]}, talweg.InvalidError, "choices"),
        ({"slots": []}, talweg.CompileError, "exp_avg"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_cause(change, error, words):
    with pytest.raises(error, match=words):
        talweg.Optimizer("qhm", np.zeros(1, np.float32), rules=[dataclasses.replace(QHM, **change)])


@pytest.mark.parametrize(
    "fields", [{"defaults": {"lr": 1}}, {"options": [talweg.CustomOption("beta", 0.5, (0, 1))]}]
)
def test_a_range_or_defaults_that_are_not_text_are_named(fields):
    rule = talweg.CustomRule("mine", "", **fields)
    with pytest.raises(talweg.InvalidError, match="must be text, such as"):
        talweg.Optimizer("mine", np.zeros(1, np.float32), rules=[rule])
