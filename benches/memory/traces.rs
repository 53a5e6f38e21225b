//! Sequences of allocations and frees. Three were recorded from PyTorch models by `traces/record.py`.
//! Three are made up here, of which the first two follow a 16-layer transformer in bf16.

use std::collections::VecDeque;

use fastrand::Rng;

const LAYERS: usize = 16;
/// The bytes for one token: of a hidden state, of its keys or values, and inside the MLP.
const HIDDEN: usize = 4096 * 2;
const KEYS: usize = 1024 * 2;
const MLP: usize = 14336 * 2;
/// The bytes of attention scores for each position, over 32 heads.
const SCORES: usize = 32 * 4;

pub enum Operation {
    Alloc(usize),
    /// Frees the allocation with this index.
    Free(usize),
}

#[derive(Default)]
pub struct Trace {
    pub operations: Vec<Operation>,
    /// The most bytes that are in use at once.
    pub peak: usize,
    in_use: usize,
    sizes: Vec<usize>,
}

/// Each layer's keys and values.
type KvCache = [[Option<usize>; 2]; LAYERS];

impl Trace {
    fn alloc(&mut self, bytes: usize) -> usize {
        self.operations.push(Operation::Alloc(bytes));
        self.in_use += bytes;
        self.peak = self.peak.max(self.in_use);
        self.sizes.push(bytes);
        self.sizes.len() - 1
    }

    fn free(&mut self, blocks: impl IntoIterator<Item = usize>) {
        for index in blocks {
            self.operations.push(Operation::Free(index));
            self.in_use -= self.sizes[index];
        }
    }

    fn free_cache(&mut self, cache: KvCache) {
        self.free(cache.into_iter().flatten().flatten());
    }

    /// Runs `tokens` through the model, and copies each cache into a new one for `positions`.
    fn forward(&mut self, tokens: usize, positions: usize, cache: &mut KvCache) {
        let mut input = self.alloc(tokens * HIDDEN);
        for layer in cache {
            let [normed, queries] = [(); 2].map(|()| self.alloc(tokens * HIDDEN));
            for keys_or_values in layer {
                let latest = self.alloc(tokens * KEYS);
                let old = keys_or_values.replace(self.alloc(positions * KEYS));
                self.free(old.into_iter().chain([latest]));
            }
            self.free([normed]);
            let scores = self.alloc(positions * SCORES);
            self.free([queries]);
            let attended = self.alloc(tokens * HIDDEN);
            self.free([scores]);
            let (widened, output) = (self.alloc(tokens * MLP), self.alloc(tokens * HIDDEN));
            self.free([widened, attended, input]);
            input = output;
        }
        self.free([input]);
    }
}

/// A batch of 8 is decoded from 128 tokens to 1,450.
fn growing_cache() -> Trace {
    let (mut trace, mut cache) = (Trace::default(), KvCache::default());
    (128..=1450).for_each(|length| trace.forward(8, 8 * length, &mut cache));
    trace.free_cache(cache);
    trace
}

/// 600 prompts of 16 to 4,096 tokens, of which the last 8 keep their caches.
fn prefill(random: &mut Rng) -> Trace {
    let (mut trace, mut kept) = (Trace::default(), VecDeque::new());
    for _ in 0..600 {
        let (tokens, mut cache) =
            ((16.0 * 256_f64.powf(random.f64())) as usize, KvCache::default());
        trace.forward(tokens, tokens, &mut cache);
        kept.push_back(cache);
        kept.drain(..kept.len().saturating_sub(8)).for_each(|cache| trace.free_cache(cache));
    }
    kept.into_iter().for_each(|cache| trace.free_cache(cache));
    trace
}

/// 256 blocks of 256 bytes to 64 MiB, of which a random one is replaced 50,000 times.
fn random_sizes(random: &mut Rng) -> Trace {
    let size = |random: &mut Rng| (256.0 * 2_f64.powf(18.0 * random.f64())) as usize;
    let mut trace = Trace::default();
    let mut blocks = [(); 256].map(|()| trace.alloc(size(random)));
    for _ in 0..50_000 {
        let block = &mut blocks[random.usize(..256)];
        trace.free([*block]);
        *block = trace.alloc(size(random));
    }
    trace.free(blocks);
    trace
}

fn recorded(mut compressed: &[u8]) -> Trace {
    let (mut trace, mut text) = (Trace::default(), Vec::new());
    lzma_rs::xz_decompress(&mut compressed, &mut text).unwrap();
    for line in String::from_utf8(text).unwrap().lines() {
        match line.split_once(' ').map(|(sign, number)| (sign, number.parse().unwrap())) {
            Some(("+", bytes)) => _ = trace.alloc(bytes),
            Some(("-", index)) => trace.free([index]),
            _ => panic!("{line} is no operation"),
        }
    }
    trace
}

pub fn all() -> [(&'static str, Trace); 6] {
    let random = &mut Rng::with_seed(3);
    [
        ("generate", recorded(include_bytes!("traces/generate.txt.xz"))),
        ("finetune", recorded(include_bytes!("traces/finetune.txt.xz"))),
        ("resnet", recorded(include_bytes!("traces/resnet.txt.xz"))),
        ("kv", growing_cache()),
        ("prefill", prefill(random)),
        ("random", random_sizes(random)),
    ]
}
