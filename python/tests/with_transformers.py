import json
import shutil
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import peft
import tokenizers
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import tensorfs
from tests.support import TESTDATA, TIMEOUT, Case

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 64, "num_key_value_heads": 2}
TOKENS = torch.arange(3, 9)[None]

OWN_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig

    @classmethod
    def from_pretrained(cls, *args, **kwargs):
        model = super().from_pretrained(*args, **kwargs)
        model.was_adjusted = True
        return model
"""


def setUpModule():
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()


class WithTorch(Case):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict("os.environ", TORCHINDUCTOR_CACHE_DIR=str(self.folder / "inductor")))
        torch.manual_seed(0)

    def saved(self, model, name="model", **options):
        model.save_pretrained(self.folder / name, **options)
        return self.folder / name

    def llama(self, name="model", **settings):
        return self.saved(hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, **settings)), name)

    def load(self, cls, source, flags=None, **kwargs):
        with tensorfs.open(source, **flags or {}) as model:
            return model.from_pretrained(cls, **kwargs)

    def assert_loads_alike(self, cls, folder, **kwargs):
        got, want = self.load(cls, folder, **kwargs), cls.from_pretrained(folder, **kwargs)
        self.assertEqual(type(got).__name__, type(want).__name__)
        torch.testing.assert_close(got.state_dict(), want.state_dict(), rtol=0, atol=0)
        self.assertEqual(got.num_parameters(), want.num_parameters())  # so the same weights are tied
        self.assertEqual(got.config.to_dict(), want.config.to_dict())
        return got


class Tensors(WithTorch):
    def test_every_type_is_what_safetensors_gives(self):
        file = TESTDATA / "safetensors/dtypes.safetensors"
        model = self.open(file, "pt", drop="float4*")
        wanted = load_file(file)
        for name, got in model.items():
            for part, want in ((got, wanted[name]), (model.get_slice(name)[1:, 1:3], wanted[name][1:, 1:3])):
                self.assertEqual((part.dtype, part.shape), (want.dtype, want.shape))
                self.assertTrue(part.view(torch.uint8).equal(want.contiguous().view(torch.uint8)), name)

    def test_scalars_and_empty_tensors(self):
        want = {"scalar": torch.tensor(2, dtype=torch.bfloat16), "empty": torch.zeros(0, 3, dtype=torch.bfloat16)}
        save_file(want, self.folder / "model.safetensors")
        torch.testing.assert_close(dict(self.open(self.folder, "pt")), want, rtol=0, atol=0)


class Models(WithTorch):
    def test_architectures_that_are_tied_renamed_or_stacked(self):
        llava = hf.LlavaConfig(
            text_config=TEXT | {"model_type": "llama"},
            vision_config=SIZES | {"model_type": "clip_vision_model", "image_size": 16, "patch_size": 8},
        )
        for cls, config in [
            (hf.AutoModelForCausalLM, hf.LlamaConfig(**TEXT, tie_word_embeddings=True)),
            (hf.AutoModelForCausalLM, hf.MixtralConfig(**TEXT, num_local_experts=12)),
            (hf.AutoModelForMaskedLM, hf.BertConfig(**TEXT)),
            (hf.AutoModelForSeq2SeqLM, hf.T5Config(vocab_size=64, d_model=32, d_ff=64, num_layers=1)),
            (hf.AutoModelForImageTextToText, llava),
        ]:
            with self.subTest(config.model_type):
                folder = self.saved(cls.from_config(config), config.model_type, max_shard_size="40KB")
                self.assert_loads_alike(cls, folder)
                self.assert_loads_alike(cls, folder, dtype=torch.float16, device_map="auto")

    def test_keywords_and_the_generation_config(self):
        folder = self.llama()
        hf.GenerationConfig(max_new_tokens=3, eos_token_id=[7, 9]).save_pretrained(folder)
        options = {"dtype": "bfloat16", "attn_implementation": "eager", "rms_norm_eps": 0.5, "disable_mmap": True}
        for cls in (hf.AutoModelForCausalLM, hf.LlamaForCausalLM):
            model = self.assert_loads_alike(cls, folder, **options)
            self.assertEqual((model.config._attn_implementation, model.training), ("eager", False))
            self.assertEqual(model.generation_config.eos_token_id, [7, 9])
            self.assertEqual(model.name_or_path, str(folder))
        self.assert_loads_alike(hf.AutoModel, folder, config=hf.AutoConfig.from_pretrained(folder))
        model.save_pretrained(self.folder / "again")

    def test_the_type_comes_from_the_weights_if_the_config_has_none(self):
        folder = self.saved(hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)).bfloat16())
        config = json.loads((folder / "config.json").read_bytes())
        del config["dtype"]
        (folder / "config.json").write_text(json.dumps(config))
        self.assertEqual(self.assert_loads_alike(hf.AutoModelForCausalLM, folder).dtype, torch.bfloat16)

    def test_a_sharded_view(self):
        folder = self.llama()
        model = self.load(hf.AutoModelForCausalLM, folder, {"max_shard_size": "20KB"})
        torch.testing.assert_close(model.state_dict(), load_file(folder / "model.safetensors"), rtol=0, atol=0)

    def test_a_component_of_a_pipeline(self):
        pipeline = self.folder / "pipeline"
        for name in ("text_encoder", "text_encoder_2"):
            self.saved(hf.LlamaModel(hf.LlamaConfig(**TEXT)), f"pipeline/{name}")
        components = {name: ["transformers", "LlamaModel"] for name in ("text_encoder", "text_encoder_2")}
        (pipeline / "model_index.json").write_text(json.dumps({"_class_name": "Pipeline", **components}))
        self.assert_loads_alike(hf.AutoModel, pipeline, subfolder="text_encoder_2")

    def test_a_models_own_code_runs_only_if_it_is_trusted(self):
        folder = self.llama()
        (folder / "own.py").write_text(OWN_CODE)
        auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
        config = json.loads((folder / "config.json").read_bytes()) | {"model_type": "own", "auto_map": auto_map}
        (folder / "config.json").write_text(json.dumps(config))
        self.enterContext(mock.patch("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(self.folder / "code")))
        with self.assertRaisesRegex(ValueError, "trust_remote_code"):
            self.load(hf.AutoModelForCausalLM, folder, trust_remote_code=False)
        config = self.load(hf.AutoConfig, folder, trust_remote_code=True)
        model = self.load(hf.AutoModelForCausalLM, folder, config=config, trust_remote_code=True)
        self.assertTrue(model.was_adjusted)
        torch.testing.assert_close(model.state_dict(), load_file(folder / "model.safetensors"), rtol=0, atol=0)

    def test_an_adapter_is_applied_whether_merged_alone_or_beside_its_base(self):
        base = self.llama()
        settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        adapted = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(base), settings)
        adapter = self.saved(adapted, "adapter")
        both = shutil.copytree(adapter, shutil.copytree(base, self.folder / "both"), dirs_exist_ok=True)
        for source, flags in ((base, {"lora": adapter}), (adapter, {}), (both, {})):
            with self.subTest(source.name), warnings.catch_warnings(action="ignore"):
                model = self.load(hf.AutoModelForCausalLM, source, flags)
                torch.testing.assert_close(model(TOKENS).logits, adapted(TOKENS).logits)

    def test_threads_load_their_own_models_and_leave_transformers_as_it_was(self):
        def patched():
            return hf.modeling_utils.safe_open, vars(hf.PreTrainedModel)["from_pretrained"]

        before = patched()
        folders = [self.llama(name) for name in "abc"]
        with ThreadPoolExecutor() as pool:
            models = list(pool.map(lambda folder: self.load(hf.AutoModelForCausalLM, folder), folders))
        for model, folder in zip(models, folders, strict=True):
            torch.testing.assert_close(model.state_dict(), load_file(folder / "model.safetensors"), rtol=0, atol=0)
        self.assertEqual(patched(), before)

    def test_another_thread_loads_an_ordinary_model_meanwhile(self):
        served, ordinary = self.llama("served"), self.llama("ordinary")
        weights = load_file(ordinary / "model.safetensors")
        del weights["lm_head.weight"]  # tensorfs would refuse this model, and transformers does not
        save_file(weights, ordinary / "model.safetensors")
        pool = self.enterContext(ThreadPoolExecutor())
        loaded = []

        class Interrupted(hf.LlamaForCausalLM):
            @classmethod
            def from_pretrained(cls, folder):
                load = hf.LlamaForCausalLM.from_pretrained
                loaded.append(pool.submit(load, pretrained_model_name_or_path=ordinary).result(TIMEOUT))
                return super().from_pretrained(folder)

        model = self.load(Interrupted, served)
        torch.testing.assert_close(model.state_dict(), load_file(served / "model.safetensors"), rtol=0, atol=0)
        other = loaded[0].state_dict()
        torch.testing.assert_close({name: other[name] for name in weights}, weights, rtol=0, atol=0)

    def test_a_load_never_overlaps_with_an_ordinary_one(self):
        folder = self.llama(tie_word_embeddings=True)
        source = self.open(folder)
        loaders = [source.from_pretrained, lambda cls, **kwargs: cls.from_pretrained(folder, **kwargs)]
        first_is_building, second_is_building = threading.Event(), threading.Event()

        # If the second starts to build while the first does, the first gets its dtype.
        class First(hf.LlamaForCausalLM):
            def __init__(self, config):
                first_is_building.set()
                second_is_building.wait(1)
                super().__init__(config)

        class Second(hf.LlamaForCausalLM):
            def __init__(self, config):
                second_is_building.set()
                time.sleep(0.5)
                super().__init__(config)

        for load_first, load_second in (loaders, reversed(loaders)):
            first_is_building.clear()
            second_is_building.clear()
            with ThreadPoolExecutor() as pool:
                first = pool.submit(load_first, First, dtype=torch.float32)
                self.assertTrue(first_is_building.wait(TIMEOUT))
                second = pool.submit(load_second, Second, dtype=torch.bfloat16)
            for model, dtype in ((first.result(), torch.float32), (second.result(), torch.bfloat16)):
                self.assertEqual({weight.dtype for weight in model.parameters()}, {dtype})
                self.assertIs(model.lm_head.weight, model.model.embed_tokens.weight)

    def test_tokenizers_and_processors_outlive_the_model(self):
        folder = self.saved(hf.LlamaModel(hf.LlamaConfig(**TEXT)))
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
        hf.PreTrainedTokenizerFast(tokenizer_object=words, chat_template="b").save_pretrained(folder)
        hf.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained(folder)
        tokenizer = self.load(hf.AutoTokenizer, folder)
        self.assertEqual((tokenizer.encode("b"), tokenizer.chat_template), ([1], "b"))
        self.assertEqual(tokenizer.name_or_path, str(folder))
        tokenizer.save_pretrained(self.folder / "again")
        self.assertEqual(self.load(hf.AutoFeatureExtractor, folder).sampling_rate, 8000)


class Refusals(WithTorch):
    def test_missing_weights(self):
        folder = self.llama()
        for dropped in ("model.norm.weight", "lm_head.weight", "model.layers.1.mlp.up_proj.weight"):
            with self.assertRaisesRegex(tensorfs.Error, f"lacks '{dropped}'"):
                self.load(hf.AutoModelForCausalLM, folder, {"drop": dropped})
        _, report = self.load(hf.AutoModelForCausalLM, folder, {"drop": dropped}, output_loading_info=True)
        self.assertEqual(set(report["missing_keys"]), {dropped})

    def test_a_new_head_or_pooler_is_only_a_warning(self):
        folder = self.saved(hf.BertForMaskedLM(hf.BertConfig(**TEXT)))
        with self.assertWarnsRegex(UserWarning, "pooler.dense.bias' and 3 more") as caught:
            self.load(hf.AutoModelForSequenceClassification, folder)
        self.assertEqual(caught.filename, __file__)

    def test_codes_are_never_taken_for_weights(self):
        folder = self.llama()
        weights = load_file(folder / "model.safetensors")
        for name in [name for name in weights if "_proj" in name]:
            weights[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
            weights[f"{name}_scale_inv"] = torch.full((1, 1), 1 / 64)
        save_file(weights, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_bytes())
        self.enterContext(warnings.catch_warnings(action="ignore"))
        for declared in ({}, {"quantization_config": {"quant_method": "new"}}):
            (folder / "config.json").write_text(json.dumps(config | declared))
            with self.assertRaisesRegex(tensorfs.Error, "took quantised codes for weights"):
                self.load(hf.AutoModelForCausalLM, folder)

        fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": fp8}))
        theirs = self.assert_loads_alike(hf.AutoModelForCausalLM, folder)
        ours = self.load(hf.AutoModelForCausalLM, folder, {"dequantize": True})
        torch.testing.assert_close(ours(TOKENS).logits, theirs(TOKENS).logits)

    def test_a_read_that_fails(self):
        folder = self.saved(hf.MixtralForCausalLM(hf.MixtralConfig(**TEXT)))
        model = self.open(folder)
        model.from_pretrained(hf.AutoConfig)
        (folder / "model.safetensors").write_bytes(b"")
        with self.assertRaisesRegex(tensorfs.Error, "cut or rewritten"):
            model.from_pretrained(hf.AutoModelForCausalLM)

    def test_loads_that_need_a_real_file_or_a_config(self):
        folder = self.llama()
        with self.assertRaisesRegex(tensorfs.Error, "real file"):
            self.load(hf.AutoModel, folder, device_map={"": "disk"}, offload_folder=self.folder / "offload")
        with self.assertRaisesRegex(tensorfs.Error, "class of transformers"):
            self.load(peft.PeftModel, folder)
        (folder / "config.json").unlink()
        with self.assertRaisesRegex(tensorfs.Error, "no config.json"):
            self.load(hf.LlamaModel, folder)
