"""./run finetune, on a GPT-2 of one small layer that is made here."""

import json
import math
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ml_dtypes = pytest.importorskip("ml_dtypes")
tokenizers = pytest.importorskip("tokenizers")
sys.path.insert(0, str(Path(__file__).parents[2] / "examples/finetune"))
import finetune  # noqa: E402
import gpt2  # noqa: E402
import inputs  # noqa: E402
import output  # noqa: E402

TEXT = "Water runs down the valley,\nand past the café.\n" * 4
CONFIG = {"model_type": "gpt2", "vocab_size": 256, "n_positions": 8, "n_embd": 8}
CONFIG |= {"n_layer": 1, "n_head": 2}


def write_model(folder, seed=0, dtype=np.float32, prefix="transformer."):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    random = np.random.default_rng(seed)
    shapes = gpt2.Config(folder / "config.json").shapes()
    weights = {prefix + name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    weights = {name: weight.astype(dtype) for name, weight in weights.items()}
    save_file(weights, folder / "model.safetensors")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.ByteLevelBPETokenizer({byte: i for i, byte in enumerate(alphabet)}, [])
    tokenizer.enable_truncation(4)  # as one that was saved after use
    tokenizer.save(str(folder / "tokenizer.json"))
    return weights


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text(TEXT, encoding="utf-8")
    write_model(Path("tiny"))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def run(arguments=""):
    """Gives the exit status, or the message of a refusal."""
    with pytest.raises(SystemExit) as end:
        finetune.main(f"notes.txt --model tiny --length 8 --lr 0.03 {arguments}".split())
    return end.value.code


def losses(capsys):
    return [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.exhaustive
def test_a_run_learns_and_resumes_after_ctrl_c_with_the_same_bits(capsys, monkeypatch):
    assert run("--steps 30 --out whole") == 0
    whole = losses(capsys)
    assert whole[0] == pytest.approx(math.log(256), abs=0.5)
    assert max(whole[-5:]) < whole[0] - 1

    def interrupted(step, *rest, batch_at=inputs.batch_at):
        if step == 4:
            signal.raise_signal(signal.SIGINT)
        return batch_at(step, *rest)

    monkeypatch.setattr(inputs, "batch_at", interrupted)
    assert run("--steps 30") == 130
    assert losses(capsys) == whole[:4]
    assert run("--steps 30") == 0
    assert losses(capsys) == whole[4:]
    assert (
        contents("finetuned/notes")["model.safetensors"] == contents("whole")["model.safetensors"]
    )

    before, after = load_file("tiny/model.safetensors"), load_file("whole/model.safetensors")
    assert after.keys() == before.keys()
    assert all((after[name] != before[name]).any() for name in before)


@pytest.mark.exhaustive
def test_transformers_loads_the_export_and_finds_the_same_loss(capsys):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    write_model(Path("tiny"), dtype=ml_dtypes.bfloat16, prefix="")
    Path("tiny/config.json").write_text(json.dumps(CONFIG | {"dtype": "bfloat16"}))
    assert run("--steps 3 --out run") == 0
    shutil.copytree("run", "export")
    assert run("--steps 4 --out run") == 0

    model = transformers.AutoModelForCausalLM.from_pretrained("export")
    tokens = np.array(transformers.AutoTokenizer.from_pretrained("export")(TEXT).input_ids)
    (passage,) = torch.tensor(inputs.batch_at(4, tokens, 1, 8))
    loss = torch.nn.functional.cross_entropy(model(passage[None, :-1]).logits[0], passage[1:])
    assert losses(capsys)[-1] == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_reads_the_same_however_it_was_saved(encoding, newline):
    Path("notes.txt").write_text(TEXT, encoding=encoding, newline=newline)
    assert inputs.read_text(Path("notes.txt")) == TEXT


@pytest.mark.parametrize(
    ("path", "data", "message"),
    [
        ("notes.txt", b"", "has 0 tokens"),
        ("notes.txt", b"12345678", "has 8 tokens, and a passage needs 9"),
        ("notes.txt", TEXT.encode("latin-1"), "line 2 is not UTF-8"),
        ("notes.txt", "no byte order mark".encode("utf-16-le"), "save it as plain text"),
        ("tiny/config.json", b"[1]", "no model's config"),
        ("tiny/config.json", CONFIG | {"model_type": "llama"}, "'llama', not 'gpt2'"),
        ("tiny/config.json", CONFIG | {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("tiny/config.json", CONFIG | {"n_layer": 2}, "no h.1.ln_1.weight"),
        ("tiny/config.json", CONFIG | {"n_positions": 4}, "--length of at most 4"),
        ("tiny/config.json", CONFIG | {"vocab_size": 100}, "more tokens than"),
        ("tiny/model.safetensors", b"version https://git-lfs", "is damaged"),
        ("tiny/tokenizer.json", b"{}", "tokenizer.json"),
    ],
)
def test_a_bad_file_gets_a_message(path, data, message):
    Path(path).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    assert message in run()


@pytest.mark.parametrize("changed", ["text", "model"])
def test_a_run_is_not_resumed_with_another_text_or_model(changed):
    output.Output(Path("run"), Path("tiny"), TEXT).checkpoint.write_bytes(b"hours of work")
    before = contents("run")
    if changed == "text":
        Path("notes.txt").write_text(TEXT + "The end.", encoding="utf-8")
    else:
        write_model(Path("tiny"), seed=1)
    assert f"began with another {changed}." in run("--out run")
    assert contents("run") == before


def test_a_folder_with_other_files_is_left_alone():
    before = contents("tiny")
    assert "no run to resume" in run("--out tiny")
    assert contents("tiny") == before
