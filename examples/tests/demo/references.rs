//! The real models, against figures that reference_logits.py took from Python's transformers.

use remat_examples::corpus::EMBEDDED_TEXT;
use remat_examples::pretrained::{self, Pretrained};
use remat_examples::{gpt, llama};
use serde::Deserialize;
use serde_json::{Value, json};
use tch::{Device, Tensor, nn};

#[derive(Deserialize)]
struct Reference {
    text: String,
    tokens: Vec<i64>,
    /// Each is a position, a token and its logit.
    logits: Vec<(i64, i64, f64)>,
}

#[test]
fn distilgpt2_agrees_with_transformers() {
    let config = json!(gpt::Config::distilgpt2());
    check("distilgpt2", pretrained::DISTILGPT2, config, include_str!("distilgpt2_logits.json"));
}

#[test]
fn smollm2_agrees_with_transformers() {
    let config = json!(llama::Config::smollm2());
    check("smollm2", pretrained::SMOLLM2, config, include_str!("smollm2_logits.json"));
}

fn check(test: &str, model: &str, config: Value, reference: &str) {
    let folder = pretrained::download(model).unwrap_or_else(|error| {
        panic!("this test needs {model}: {error:#}; `-- --skip {test}` leaves it out")
    });
    let reference: Reference = serde_json::from_str(reference).unwrap();
    let pretrained = Pretrained::open(&folder).unwrap();
    assert_eq!(json!(pretrained.config), config);
    let encode = |text: &str| pretrained.tokenizer.encode(text).unwrap();
    assert_eq!(encode(&reference.text), reference.tokens);

    // A long text is tokenized in pieces, which must not show.
    let paragraphs = EMBEDDED_TEXT.trim_end().replace("The lighthouse", " The lighthouse");
    assert_eq!(encode(&paragraphs.repeat(10)), encode(&paragraphs).repeat(10));

    let model = pretrained.load(&nn::VarStore::new(Device::Cpu)).unwrap();
    let logits = tch::no_grad(|| model.logits(&Tensor::from_slice(&reference.tokens).unsqueeze(0)));
    assert!(!reference.logits.is_empty());
    for (position, token, expected) in reference.logits {
        let found = logits.double_value(&[0, position, token]);
        assert!((found - expected).abs() < 1e-3, "{position}, {token}: {found} for {expected}");
    }
}
