//! `finetune`, on tiny Llamas with random weights.

use std::collections::BTreeSet;

use remat_examples::corpus::{Corpus, EMBEDDED_TEXT};
use remat_examples::llama::{Config, Llama};
use remat_examples::pretrained::{self, Architecture, weights};
use serde_json::{Value, json};
use tch::{Device, Tensor, nn};

use crate::finetune::{first_and_last_loss, with_model_and_text};
use crate::harness::{Scratch, table};

const TRAIN: &str = "finetune --device cpu --steps 3 --batch 8 --length 64 --text clean.txt";

fn config() -> Config {
    Config { width: 32, mlp_width: 88, ..Config::small(4, 64) }
}

fn json_with(config: &Config, changes: Value) -> String {
    let mut json = json!(config);
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json.to_string()
}

/// Adds `llama/`, whose weights are bfloat16, beside the GPT-2 in `tiny/`.
fn with_llama(config: &Config) -> Scratch {
    let scratch = with_model_and_text();
    std::fs::create_dir(scratch.path("llama")).unwrap();
    scratch.write("llama/config.json", json_with(config, json!({"torch_dtype": "bfloat16"})));
    scratch.write("llama/tokenizer.json", scratch.read("tiny/tokenizer.json"));
    let mut store = nn::VarStore::new(Device::Cpu);
    Llama::new(&store.root(), config);
    store.bfloat16();
    weights::save(&store, &scratch.path("llama/model.safetensors")).unwrap();
    scratch
}

#[test]
fn it_learns_bit_equally_under_auto_and_can_go_on_from_what_it_saved() {
    let scratch = with_llama(&config());
    let train = format!("{TRAIN} --learning-rate 0.003");
    let stdout = scratch.succeed(&format!("{train} --model llama --compare --report report.txt"));
    let auto = &table(&stdout)[1];
    assert!(auto.name == r#"budget "auto""# && auto.bit_equal, "{stdout}");
    assert!(stdout.contains("length 32 to 64") && stdout.contains("The budget was"), "{stdout}");
    let report = String::from_utf8(scratch.read("report.txt")).unwrap();
    assert!(report.contains("Llama::loss") && report.contains("LinearCrossEntropy"), "{report}");

    let (first, last) = first_and_last_loss(&stdout);
    let (resumed, _) = first_and_last_loss(&scratch.succeed(&format!("{train} --model finetuned")));
    assert!(resumed < last && last < first, "{first}, {last}, {resumed}");
    let saved: Value = serde_json::from_slice(&scratch.read("finetuned/config.json")).unwrap();
    assert_eq!(saved["torch_dtype"], "float32");
}

#[test]
fn a_budget_and_a_policy_save_memory_with_an_untied_head_and_dropout() {
    let scratch =
        with_llama(&Config { tied: false, dropout: 0.1, head_width: Some(6), ..config() });
    scratch.write("blocks.toml", include_str!("../../policies/every-block.toml"));
    let [budget, _] = ["--budget 4MiB", "--policy blocks.toml"].map(|memory| {
        let rows = table(&scratch.succeed(&format!("{TRAIN} --model llama --compare {memory}")));
        assert!(rows[1].bit_equal && rows[1].peak < rows[0].peak / 2, "{rows:#?}");
        rows[1].peak
    });
    assert!(budget <= 4 << 20, "{budget}");

    let head = |folder: &str| {
        let tensors = Tensor::read_safetensors(scratch.path(folder).join("model.safetensors"));
        tensors.unwrap().into_iter().find(|(name, _)| name == "lm_head.weight").unwrap().1
    };
    assert!((head("finetuned") - head("llama")).abs().max().double_value(&[]) > 1e-4);
}

#[test]
fn the_environment_overrides_auto() {
    let scratch = with_llama(&config());
    let args = format!("REMAT_POLICY=off {TRAIN} --model llama --min-length 64 --compare");
    let stdout = scratch.succeed(&args);
    assert!(table(&stdout)[1].name == "REMAT_POLICY" && stdout.contains("length 64,"), "{stdout}");
}

#[test]
fn batches_take_every_length_in_the_range() {
    let tokens = Vec::from_iter(0..100);
    let corpus = Corpus::new(&tokens, 2, 8).unwrap().with_shortest(5).unwrap();
    let lengths = (0..200).map(|_| {
        let (tokens, targets) = corpus.sample_any_length(Device::Cpu);
        assert_eq!(&tokens + 1, targets);
        tokens.size()[1]
    });
    assert_eq!(BTreeSet::from_iter(lengths), BTreeSet::from_iter(5..=8));
}

#[test]
fn the_output_has_the_tokenizer_settings_of_its_own_model() {
    let scratch = with_llama(&config());
    scratch.write("llama/tokenizer_config.json", "{}");
    let save = |model| {
        let pretrained = pretrained::Pretrained::open(&scratch.path(model)).unwrap();
        let store = nn::VarStore::new(Device::Cpu);
        pretrained.load(&store).unwrap();
        pretrained.save(&store, &scratch.path("output")).unwrap();
        scratch.path("output/tokenizer_config.json").exists()
    };
    assert!(save("llama"));
    scratch
        .write("tiny/tokenizer.json", [scratch.read("tiny/tokenizer.json"), b"\n".into()].concat());
    assert!(!save("tiny"));
}

#[test]
fn a_tokenizer_that_marks_the_start_of_a_text_marks_a_long_one_once() {
    let scratch = with_llama(&config());
    let mut tokenizer: Value =
        serde_json::from_slice(&scratch.read("llama/tokenizer.json")).unwrap();
    tokenizer["normalizer"] = json!({"type": "Prepend", "prepend": "▁"});
    scratch.write("llama/tokenizer.json", tokenizer.to_string());
    let pretrained = pretrained::Pretrained::open(&scratch.path("llama")).unwrap();
    let text = EMBEDDED_TEXT.repeat(10);
    let tokens = pretrained.tokenizer.encode(&text).unwrap();
    assert!(pretrained.tokenizer.decode(&tokens).unwrap() == format!("▁{text}"));
}

#[test]
fn both_forms_of_the_rotary_settings_are_read_and_other_functions_are_refused() {
    let scratch = Scratch::new();
    let read = |changes| {
        scratch.write("config.json", json_with(&config(), changes));
        Architecture::read(&scratch.path("config.json")).map_err(|error| format!("{error:#}"))
    };
    for changes in [
        json!({"rope_theta": 500, "rope_scaling": null, "partial_rotary_factor": 1.0}),
        json!({"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}),
    ] {
        assert_eq!(json!(read(changes).unwrap())["rope_theta"], 500.0);
    }
    for (changes, expected) in [
        (json!({"model_type": "qwen2"}), r#"only "gpt2" and "llama" are supported"#),
        (json!({"rope_scaling": {"type": "linear"}}), r#"rope_scaling: type is "linear""#),
        (json!({"rope_parameters": {"rope_type": "llama3"}}), r#"rope_type is "llama3""#),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), "partial_rotary_factor is"),
        (json!({"rope_interleaved": true}), "rope_interleaved is true"),
        (json!({"hidden_act": "gelu"}), r#"hidden_act is "gelu", and only "silu""#),
        (json!({"attention_bias": true}), "attention_bias is true"),
        (json!({"mlp_bias": true}), "mlp_bias is true"),
        (json!({"quantization_config": {}}), "quantized weights are not supported"),
        (json!({"num_key_value_heads": 3}), "num_key_value_heads must divide"),
        (json!({"num_attention_heads": 0}), "num_attention_heads must be positive"),
        (json!({"hidden_size": "32"}), "hidden_size: invalid type"),
        (json!({"head_dim": 7}), "head_dim is 7"),
    ] {
        let error = read(changes).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn wrong_names_lengths_and_weights_get_one_line() {
    let scratch = with_llama(&config());
    scratch.write("llama/config.json", json_with(&config(), json!({"tie_word_embeddings": false})));
    scratch.write("model.safetensors.index.json", "{}");
    for (args, expected) in [
        ("--model llama", "there is no tensor lm_head.weight"),
        ("--model llama --min-length 65", "--min-length must not be more than --length"),
        ("--model .", "has its weights in several files"),
        ("--model owner/name", "owner/name does not exist, and owner/name has not been downloaded"),
    ] {
        let stderr = scratch.fail(&format!("HF_HOME=hf HF_HUB_OFFLINE=1 {TRAIN} {args}"), expected);
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
    for path in ["./llama", "../llama", "/llama", "llama/", "a/b/c", "a/..", "my models/llama"] {
        assert!(!pretrained::is_model_name(path), "{path}");
    }
}
