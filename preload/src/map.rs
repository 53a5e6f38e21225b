//! A hash map that is quick on handles and addresses, and can be made in a `static`.

use rustc_hash::FxBuildHasher;

pub type Map<K, V> = std::collections::HashMap<K, V, FxBuildHasher>;

pub const fn new_map<K, V>() -> Map<K, V> {
    Map::with_hasher(FxBuildHasher)
}
