//! What the models are built from.

mod device;
mod explore;
mod items;
mod probe;
mod threads;

pub(crate) use device::{Device, Stream, lease, pool};
pub(crate) use explore::explore;
pub(crate) use items::{List, list};
pub(crate) use probe::{Data, items_alive};
pub(crate) use threads::{Persona, race, race_either_way, race_three};
