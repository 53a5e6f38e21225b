//! `Timeline`, `Mark` and `Tracked`.

/// Makes tests of each scenario for both kinds of timeline, on every back end.
macro_rules! on_both_kinds {
    ($($scenario:ident),+ $(,)?) => {
        on_both_kinds!(@kind eager, Eager, $($scenario)+);
        on_both_kinds!(@kind lazy, Lazy, $($scenario)+);
    };
    (@kind $module:ident, $kind:ident, $($scenario:ident)+) => {
        mod $module {
            $(fn $scenario(rig: &impl super::Rig) {
                super::$scenario(rig, super::Kind::$kind);
            })+
            on_every_backend!($($scenario),+);
        }
    };
}

mod both_kinds;
mod collecting;
mod lazy;
mod tracked;
mod tracked_overlap;
mod used_on;
