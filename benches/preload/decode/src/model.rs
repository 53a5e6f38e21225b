//! candle's own Llama in the shape of a published model, with seeded weights.

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use candle_transformers::models::llama::{Config, Llama};
use clap::ValueEnum;

pub const DTYPE: DType = DType::BF16;

#[derive(Clone, Copy, ValueEnum)]
pub enum Model {
    /// SmolLM2-135M
    Smollm,
    /// Mistral-7B
    Mistral,
}

impl Model {
    pub fn config(self) -> Config {
        let llama = Config::config_7b_v2(false);
        match self {
            Self::Smollm => Config {
                hidden_size: 576,
                intermediate_size: 1536,
                vocab_size: 49_152,
                num_hidden_layers: 30,
                num_attention_heads: 9,
                num_key_value_heads: 3,
                rope_theta: 100_000.0,
                tie_word_embeddings: true,
                ..llama
            },
            Self::Mistral => Config { intermediate_size: 14_336, num_key_value_heads: 8, ..llama },
        }
    }
}

/// The weights' values do not affect the time, so they are drawn on the device.
pub fn load(config: &Config, device: &Device, seed: u64) -> Result<Llama> {
    device.set_seed(seed)?;
    Llama::load(VarBuilder::from_backend(Box::new(RandomWeights), DTYPE, device.clone()), config)
}

struct RandomWeights;

impl SimpleBackend for RandomWeights {
    fn get(&self, shape: Shape, _: &str, init: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        match init {
            Init::Const(value) => Tensor::full(value as f32, shape, on)?.contiguous()?,
            _ => Tensor::randn(0f32, 0.02, shape, on)?,
        }
        .to_dtype(dtype)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("{name} cannot be drawn without a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}
