//! `finetune`, on a tiny model folder that needs no download.

use std::fs;

use remat_examples::corpus::EMBEDDED_TEXT;
use remat_examples::gpt::{Config, Gpt};
use remat_examples::pretrained::weights;
use tch::{Device, nn};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::harness::{Scratch, table};
use crate::text::utf16;

const TRAIN: &str = "finetune --device cpu --steps 3 --batch 8 --length 64";
const SAVED: &str = "finetuned/model.safetensors";

fn config() -> Config {
    Config { width: 32, ..Config::small(4, 64) }
}

/// A scratch folder that holds `tiny/` and `clean.txt`.
pub fn with_model_and_text() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("clean.txt", EMBEDDED_TEXT);
    fs::create_dir(scratch.path("tiny")).unwrap();
    scratch.write("tiny/config.json", serde_json::to_string(&config()).unwrap());

    let bytes: Vocab = ByteLevel::alphabet().into_iter().map(String::from).zip(0..).collect();
    let model = BPE::builder().vocab_and_merges(bytes, Vec::new()).build().unwrap();
    let mut tokenizer = tokenizers::Tokenizer::new(model);
    let byte_level = ByteLevel::default().add_prefix_space(false);
    tokenizer.with_pre_tokenizer(Some(byte_level)).with_decoder(Some(byte_level));
    scratch.write("tiny/tokenizer.json", tokenizer.to_string(false).unwrap());

    let store = nn::VarStore::new(Device::Cpu);
    Gpt::new(&store.root(), &config());
    weights::save(&store, &scratch.path("tiny/model.safetensors")).unwrap();
    scratch
}

pub fn first_and_last_loss(stdout: &str) -> (f64, f64) {
    let line = stdout.lines().find_map(|line| line.strip_prefix("The loss went from ")).unwrap();
    let (first, last) = line.trim_end_matches('.').split_once(" to ").unwrap();
    (first.parse().unwrap(), last.parse().unwrap())
}

#[test]
fn it_learns_bit_equally_and_can_go_on_from_what_it_saved() {
    let scratch = with_model_and_text();
    let train = format!("{TRAIN} --text clean.txt --learning-rate 0.003");
    let stdout = scratch.succeed(&format!("{train} --model tiny --compare --prompt Keeper"));
    let rows = table(&stdout);
    assert!(rows[1].bit_equal && rows[1].peak < rows[0].peak / 2, "{rows:#?}");
    assert!(stdout.contains("Sample:\nKeeper"), "{stdout}");
    let (first, last) = first_and_last_loss(&stdout);
    assert!(last < first, "{stdout}");

    let (resumed, _) = first_and_last_loss(&scratch.succeed(&format!("{train} --model finetuned")));
    assert!(resumed < last, "{resumed} after {last}");
    assert_eq!(fs::read_dir(scratch.path("finetuned")).unwrap().count(), 3);
}

#[test]
fn text_saved_on_windows_trains_as_the_clean_file_does() {
    let scratch = with_model_and_text();
    let windows = format!("\u{feff}{}", EMBEDDED_TEXT.replace('\n', "\r\n"));
    scratch.write("windows.txt", utf16(&windows, u16::to_le_bytes));
    let [clean, windows] = ["clean", "windows"].map(|name| {
        scratch.succeed(&format!("{TRAIN} --model tiny --text {name}.txt --output {name}"));
        scratch.read(&format!("{name}/model.safetensors"))
    });
    assert!(clean == windows && clean != scratch.read("tiny/model.safetensors"));
}

#[test]
fn bad_text_and_wrong_paths_get_one_line() {
    let scratch = with_model_and_text();
    scratch.write("empty.txt", "\u{feff} \r\n");
    scratch.write("short.txt", "Too short.");
    for (args, expected) in [
        ("--model tiny --text missing.txt", "cannot read missing.txt"),
        ("--model tiny --text tiny", "cannot read tiny"),
        ("--model tiny --text empty.txt", "empty.txt: the file has no text"),
        ("--model tiny --text short.txt", "it has 10 tokens, and --length 64 needs 65"),
        ("--model missing --text clean.txt", "the model folder missing does not exist"),
        ("--model . --text clean.txt", "it lacks config.json, tokenizer.json, model.safetensors"),
        ("--model tiny --text clean.txt --output clean.txt", "clean.txt is not a folder"),
    ] {
        let stderr = scratch.fail(&format!("{TRAIN} {args}"), expected);
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
    scratch.fail("finetune --model tiny --text clean.txt --length 65", "more than the 64 tokens");
    scratch.fail(
        "HF_HOME=cache HF_HUB_OFFLINE=1 finetune --text clean.txt",
        "--model DIR uses a local copy",
    );
    assert!(!scratch.path("finetuned").exists());
}

#[test]
fn a_damaged_or_foreign_model_gets_one_line() {
    let scratch = with_model_and_text();
    let json = |config: Config| serde_json::to_string(&config).unwrap();
    for (file, contents, expected) in [
        ("config.json", r#"{"model_type": "bert"}"#.into(), r#"model_type is "bert""#),
        ("config.json", json(Config { heads: 5, ..config() }), "n_head must divide n_embd"),
        ("config.json", json(Config { width: 64, ..config() }), "the configuration implies"),
        ("config.json", json(Config { blocks: 5, ..config() }), "no tensor transformer.h.4."),
        ("config.json", json(Config { vocabulary: 9, ..config() }), "the model has only 9"),
        ("tokenizer.json", "{}".into(), "is not a tokenizer"),
        ("model.safetensors", "a pointer to a large file".into(), "not a safetensors file"),
    ] {
        let file = format!("tiny/{file}");
        let original = scratch.read(&file);
        scratch.write(&file, contents);
        let stderr = scratch.fail(&format!("{TRAIN} --model tiny --text clean.txt"), expected);
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        scratch.write(&file, original);
    }
}

#[test]
fn a_failed_run_leaves_earlier_output_alone() {
    let scratch = with_model_and_text();
    let train = format!("{TRAIN} --model tiny --text clean.txt");
    scratch.succeed(&train);
    let earlier = scratch.read(SAVED);
    scratch.fail(&format!("{train} --learning-rate 1e30"), "lower --learning-rate");
    assert!(scratch.read(SAVED) == earlier);

    let failed = remat_examples::files::replace_in(&scratch.path("finetuned"), |staging| {
        fs::write(staging.join("model.safetensors"), "half of it")?;
        anyhow::bail!("the disk is full")
    });
    assert!(failed.is_err() && scratch.read(SAVED) == earlier);
    assert_eq!(fs::read_dir(scratch.path("finetuned")).unwrap().count(), 3);
}
