"""The examples run as a user runs them, with short budgets."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_times_four_versions():
    output = run("demo.py", "--seconds", "1")
    assert re.findall(r"^(\w+) +[\d.]+ ms", output, re.MULTILINE) == ["naive", "default", "tuned", "NumPy"]


def test_the_custom_kernel_finds_the_way_round_the_ring():
    assert "is 199 edges" in run("custom_kernel.py", "--seconds", "1")


def test_k_means_finds_its_eight_clusters():
    assert f"have {[500] * 8} points" in run("k_means.py", "--seconds", "1")


def test_the_hand_schedule_prints_its_loops():
    output = run("hand_schedule.py")
    assert all(word in output for word in ("parallel", "unroll", "vectorize", "matches NumPy"))


def test_a_model_is_tuned_and_saved(tmp_path):
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> layer (float[4, 24] x) => (float[4, 10] y) '
        "{ product = MatMul(x, w) y = Relu(product) }"
    )
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((4, 24), np.float32), rng.standard_normal((24, 10), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "layer.onnx")
    assert "gives y of shape (4, 10)" in run("onnx_model.py", tmp_path / "layer.onnx", "--seconds", "1")
    np.testing.assert_allclose(tw.load(tmp_path / "layer.twk")(x), np.maximum(x @ w, 0), atol=1e-5)


def save_language_model(file, words, graph):
    """A model whose constant `table` has a one-hot row for each word, and its tokenizer. Other words are word 0."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    model.graph.initializer.append(numpy_helper.from_array(np.eye(len(words), dtype=np.float32), "table"))
    file.parent.mkdir(exist_ok=True)
    onnx.save(model, file)
    tokenizer = Tokenizer(WordLevel({word: number for number, word in enumerate(words)}, unk_token=words[0]))
    tokenizer.pre_tokenizer = Whitespace()
    return tokenizer


def test_each_question_finds_the_sentence_that_shares_its_words(tmp_path):
    counting = """counting (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
        => (float[b, n, 3] last_hidden_state) { last_hidden_state = Gather(table, input_ids) }"""
    tokenizer = save_language_model(tmp_path / "onnx/model.onnx", ["other", "cat", "bread"], counting)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    found = re.findall(r"^  (\S+)  (\w+)", run("embed_sentences.py", "--folder", tmp_path), re.MULTILINE)
    # The second is the cosine between 4 and 7 other words, each with one cat. Counting the padding would lower it.
    assert found == [("1.00", "Heavy"), ("0.99", "The"), ("1.00", "Bake")]


def test_the_generated_text_follows_from_all_that_came_before(tmp_path):
    adding = """adding (int64[b, n] input_ids, int64[b, total] attention_mask, int64[b, n] position_ids,
            float[b, 1, past, 1] "past_key_values.0.key")
        => (float[b, 1, 7] logits, float[b, 1, total, 1] "present.0.key")
        <int64[2] around = {1, 3}, int64[2] inner = {2, 3}, int64 seven = {7}> {
            terms = Add(input_ids, position_ids)
            floats = Cast <to = 1> (terms)
            key = Unsqueeze(floats, around)
            "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", key)
            sum = ReduceSum <keepdims = 0> ("present.0.key", inner)
            whole = Cast <to = 7> (sum)
            next = Mod(whole, seven)
            logits = Gather(table, next) }"""
    words = ["zero", "one", "two", "three", "four", "five", "six"]
    save_language_model(tmp_path / "model.onnx", words, adding).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"eos_token_id": 0}')
    # Each word is the sum, modulo 7, of the earlier ones and their positions. A zero ends the text.
    assert run("generate_text.py", tmp_path, "one two") == "one two four three two one\n"
