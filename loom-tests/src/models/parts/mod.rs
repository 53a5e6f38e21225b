//! The free list's parts on their own, where no neighbour's ordering can cover for theirs.
//!
//! They are private to the free list, so they are mounted a second time here.

#![allow(clippy::duplicate_mod)]

#[allow(dead_code)]
#[path = "../../../../src/free_list/line.rs"]
mod line;
#[allow(dead_code, unused_imports)]
#[path = "../../../../src/free_list/magazine/mod.rs"]
mod magazine;
#[path = "../../../../src/free_list/shelf.rs"]
mod shelf;
#[path = "../../../../src/free_list/table.rs"]
mod table;

mod ring;
mod segments;
mod shelving;
mod turns;
