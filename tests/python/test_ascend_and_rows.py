"""SAM and row selection, wherever the arrays lie."""

import numpy as np
import pytest

import talweg


def test_a_step_after_an_ascent_starts_from_the_weights_before_it(place, tmp_path):
    w, b = place.array([1, 2]), place.array([5])
    opt = talweg.Optimizer("sgd lr=1", {"w": w, "b": b}, **place.options)
    opt.ascend({"w": place.array([3, 4])}, 2.5)
    assert (place.values(w), place.values(b)) == (pytest.approx([2.5, 4]), [5])
    with pytest.raises(talweg.InvalidError, match=r"ascend\(\) has moved"):
        opt.save(tmp_path / "run")
    opt.step({"w": place.array([1, 1]), "b": place.array([2])})
    assert (place.values(w), place.values(b)) == ([0, 1], [3])


def test_a_run_that_ends_after_an_ascent_leaves_the_weights_before_it(place):
    w = place.array([1, 2])
    with talweg.Optimizer("sgd lr=1", w, **place.options) as opt:
        opt.ascend(place.array([3, 4]), 2.5)
    opt.close()
    assert place.values(w) == [1, 2]


def test_a_new_array_without_a_name_is_not_taken_for_the_first():
    opt = talweg.Optimizer("sgd lr=1", [np.zeros(3, np.float32), np.ones(3, np.float32)])
    with pytest.raises(talweg.InvalidError, match="1 new arrays for 2"):
        opt.select_rows([2, 0], np.ones(2, np.float32))


def test_selected_rows_keep_their_state(place):
    w, b = place.array([[0], [0], [0]]), place.array([0])
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", {"w": w, "b": b}, **place.options)
    opt.step([place.array([[2], [4], [6]]), place.array([2])])

    w = place.array([[10], [20], [30], [40]])
    opt.select_rows([2, 2, talweg.NEW_ROW, 0], {"w": w})
    opt.step([place.array([[1]] * 4), place.array([0])])
    assert (place.values(w), place.values(b)) == ([[6], [16], [29], [38]], [-3])

    w = place.array([[0], [0]])
    opt.select_rows(np.array([True, False, False, True]), {"w": w})
    assert opt.read("w", "momentum_buffer").tolist() == [[4], [2]]


@pytest.mark.parametrize(
    ("rows", "shape", "words"),
    [
        ([0, 3], (2, 2), r"in \[0, 3\)"),
        ([0, 2**32], (2, 2), r"in \[0, 3\)"),
        ([0.5, 1], (2, 2), "integers"),
        ([True, False], (1, 2), "3 booleans"),
        ([0, 1], (3, 2), r"must be float32 of the shape \(2, 2\)"),
    ],
)
def test_a_refused_selection_changes_nothing(rows, shape, words):
    w = np.zeros((3, 2), np.float32)
    opt = talweg.Optimizer("sgd lr=1", w)
    with pytest.raises(talweg.InvalidError, match=words):
        opt.select_rows(rows, np.zeros(shape, np.float32))
    opt.step(np.ones((3, 2)))
    assert (w == -1).all()
