//! An ordinary candle program, which knows nothing of gpu-event-pool.
//!
//! For each line on its standard input, every thread serves one request: it reads a prompt, and then
//! decodes greedily. The answer is a line with the microseconds for each decoded token, as a mean
//! over the threads, and a hash of all the logits.

mod model;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};

use candle_core::{Device, Result, Tensor};
use candle_transformers::models::llama::{Cache, Config, Llama};
use clap::{Parser, value_parser};
use model::{DTYPE, Model};

#[derive(Parser)]
struct Options {
    #[arg(value_enum)]
    model: Model,
    /// Each has its own device and its own copy of the model
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    threads: u32,
    /// Tokens in each prompt
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u32).range(1..=2048))]
    prompt: u32,
    /// Tokens to decode after it
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..=2048))]
    tokens: u32,
    /// Use `Device::new_cuda_with_stream`, and not `Device::new_cuda`
    #[arg(long)]
    with_stream: bool,
    /// Call `disable_event_tracking`
    #[arg(long)]
    untracked: bool,
}

struct Reply {
    decode_time: Duration,
    logits: Vec<Vec<f32>>,
}

struct Server<'a> {
    options: &'a Options,
    device: Device,
    config: Config,
    llama: Llama,
}

impl<'a> Server<'a> {
    fn new(options: &'a Options, seed: u64) -> Result<Self> {
        let device = if options.with_stream {
            Device::new_cuda_with_stream(0)
        } else {
            Device::new_cuda(0)
        }?;
        if options.untracked {
            // SAFETY: this device's tensors are used only on this thread, and so on one stream.
            unsafe { device.as_cuda_device()?.disable_event_tracking() };
        }
        let config = options.model.config();
        let llama = model::load(&config, &device, seed)?;
        Ok(Self { options, device, config, llama })
    }

    fn serve(&self, request: u32, prompts_read: &Barrier) -> Result<Reply> {
        let Options { prompt, tokens, .. } = *self.options;
        let mut cache = Cache::new(true, DTYPE, &self.config, &self.device)?;
        let mut forward = |input: &[u32], position: u32| {
            let input = Tensor::new(input, &self.device)?.unsqueeze(0)?;
            self.llama.forward(&input, position as usize, &mut cache)?.squeeze(0)?.to_vec1::<f32>()
        };

        let words = self.config.vocab_size as u32;
        let text: Vec<_> = (0..prompt).map(|index| (request + index * 7919) % words).collect();
        let mut logits = vec![forward(&text, 0)?];

        prompts_read.wait();
        let begun = Instant::now();
        for index in 0..tokens {
            let token = likeliest(&logits[index as usize]);
            logits.push(forward(&[token], prompt + index)?);
        }
        Ok(Reply { decode_time: begun.elapsed(), logits })
    }
}

fn likeliest(logits: &[f32]) -> u32 {
    (0..).zip(logits).max_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(0, |(token, _)| token)
}

fn hash_logits(replies: &[Reply]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for logits in replies.iter().flat_map(|reply| &reply.logits) {
        // Logits that were all zero or NaN would agree whatever had gone wrong.
        assert!(logits.iter().all(|logit| logit.is_finite()), "a logit is not finite");
        assert!(logits.iter().any(|&logit| logit != logits[0]), "the logits are all the same");
        logits.iter().map(|logit| logit.to_bits()).collect::<Vec<_>>().hash(&mut hasher);
    }
    hasher.finish()
}

fn main() {
    let options = &Options::parse();
    let prompts_read = &Barrier::new(options.threads as usize);

    // The other threads would wait for ever for one that has panicked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    std::thread::scope(|scope| {
        let start_server = |seed| {
            let (requests, inbox) = mpsc::channel();
            let (outbox, replies) = mpsc::channel();
            scope.spawn(move || {
                let server = Server::new(options, seed).unwrap();
                for request in inbox {
                    outbox.send(server.serve(request, prompts_read).unwrap()).unwrap();
                }
            });
            (requests, replies)
        };
        let servers: Vec<_> = (1..=u64::from(options.threads)).map(start_server).collect();

        for (request, _) in (0..).zip(std::io::stdin().lines()) {
            servers.iter().for_each(|(requests, _)| requests.send(request).unwrap());
            let replies: Vec<_> =
                servers.iter().map(|(_, replies)| replies.recv().unwrap()).collect();
            let time: Duration = replies.iter().map(|reply| reply.decode_time).sum();
            let each = time.as_secs_f64() * 1e6 / f64::from(options.threads * options.tokens);
            println!("{each} {:016x}", hash_logits(&replies));
        }
    });
}
