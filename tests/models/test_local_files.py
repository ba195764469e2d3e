"""Finding, downloading and converting a model, against a hub on loopback."""

import os
import subprocess
import sys

import pytest

from callsheet.errors import ModelError
from callsheet.messages import Prompt, Request
from callsheet.models.local.files import DEFAULT, obtain, resolve
from callsheet.models.local.markup import special_tokens
from tests.models.weights import SPECIAL, Hub, embedded, need_extra, write_tiny

OBTAIN = "from callsheet.models.local.files import obtain; print(obtain('acme/tiny'))"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    need_extra()
    with Hub(write_tiny(tmp_path / "repository")) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("CALLSHEET_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield hub
        hub.flowing.set()
        hub.shutdown()


def start_obtaining():
    return subprocess.Popen([sys.executable, "-c", OBTAIN], stdout=subprocess.PIPE, text=True)


def test_a_name_is_a_path_if_there_is_one_and_else_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models/qwen").mkdir(parents=True)
    (tmp_path / "models/qwen/模型.gguf").touch()
    assert resolve("") == DEFAULT
    assert resolve("models/../models/qwen/模型.gguf") == str(tmp_path / "models/qwen/模型.gguf")
    assert resolve("acme/tiny/q8/model.gguf") == "acme/tiny/q8/model.gguf"
    for slip in ("x.gguf", "models/qwen/x.gguf", "acme/tiny/../../x.gguf", "./a/b", "qwen3:4b"):
        with pytest.raises(ModelError, match="There is no model at"):
            resolve(slip)


async def test_the_first_use_fetches_only_what_it_needs_and_says_so(hub, monkeypatch, capfd):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    reply = await embedded("acme/tiny", max_tokens=3).send(Request([Prompt("Hi")]), None)
    assert reply.text == "!!!"
    needed = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert sorted(hub.downloads) == needed
    assert all("acme/tiny" in path for path in hub.paths)
    out, err = capfd.readouterr()
    assert not out
    assert "Downloading model.safetensors" in err

    hub.paths.clear()
    path = obtain("acme/tiny")
    assert not hub.paths
    assert {file.suffix for file in path.parent.iterdir()} <= {".gguf", ".lock"}


def test_after_a_kill_two_processes_finish_the_work_once(hub, tmp_path):
    hub.flowing.clear()
    with start_obtaining() as killed:
        assert hub.stalled.wait(60)
        killed.kill()
    assert not list(tmp_path.rglob("*.gguf"))
    hub.downloads.clear()
    hub.flowing.set()

    paths = {process.communicate()[0] for process in [start_obtaining(), start_obtaining()]}
    assert paths == {f"{obtain('acme/tiny')}\n"}
    assert hub.downloads == ["model.safetensors"]
    assert special_tokens(obtain("acme/tiny")) == SPECIAL


async def test_a_gguf_on_the_hub_is_used_as_it_is(hub):
    obtain(str(hub.folder)).rename(hub.folder / "tiny.gguf")
    with pytest.raises(ModelError, match=r"has no other\.gguf.*one of: tiny\.gguf"):
        await embedded("acme/tiny/other.gguf").prepare()
    await embedded("acme/tiny/tiny.gguf").prepare()
    assert hub.downloads == ["tiny.gguf"]


async def test_a_failed_download_names_the_way_out(hub):
    with pytest.raises(ModelError, match=r"Could not download acme/missing.*HF_ENDPOINT"):
        await embedded("acme/missing").prepare()


def test_a_folder_is_converted_again_only_when_it_changes(hub):
    first = obtain(str(hub.folder))
    assert obtain(str(hub.folder)) == first
    os.utime(hub.folder / "model.safetensors", (1, 1))
    assert obtain(str(hub.folder)) != first


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model_type": "qwen3"}, "its type is 'qwen3'"),
        ({"layer_types": ["attention", "mamba"]}, "Mamba"),
        ({"num_local_experts": 8}, "expert"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "RoPE"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "RoPE"),
    ],
)
def test_a_model_that_would_come_out_wrong_is_refused(hub, change, reason):
    with pytest.raises(ModelError, match=f"{reason}.*Name a GGUF"):
        obtain(str(write_tiny(hub.folder, **change)))
