//! Tables of driver functions, loaded at run time. A missing one is an error when called, not a panic.

use std::env::consts::DLL_SUFFIX;

use libloading::Library;

/// Opens the first of these libraries that exists. It stays loaded for good.
///
/// Other platforms' names are skipped: a file that has one is not the driver, and may be anything.
///
/// # Safety
/// Their initialisers are sound to run.
pub(crate) unsafe fn open(names: &[&str]) -> Option<&'static Library> {
    // SAFETY: passed on from the caller.
    let library =
        named_for(DLL_SUFFIX, names).find_map(|name| unsafe { Library::new(name) }.ok())?;
    Some(Box::leak(Box::new(library)))
}

fn named_for<'a>(suffix: &str, names: &[&'a str]) -> impl Iterator<Item = &'a str> {
    // A version may follow the suffix.
    names.iter().copied().filter(move |name| name.contains(suffix))
}

/// Declares a table, with one method for each function. The methods turn a result code other than
/// zero into an error with the table's own `fn error(&self, call, code) -> Error`.
macro_rules! driver_functions {
    ($table:ident { $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)* }) => {
        #[allow(non_snake_case)]
        pub(super) struct $table {
            $($name: Option<unsafe extern "system" fn($($type),*) -> u32>,)*
        }

        #[allow(non_snake_case)]
        impl $table {
            /// # Safety
            /// Those of the functions that the library has, have the declared types.
            unsafe fn bind(library: Option<&'static libloading::Library>) -> Self {
                Self {
                    // SAFETY: passed on from the caller.
                    $($name: library.and_then(|library| unsafe { library.get(stringify!($name)) }.ok()).map(|symbol| *symbol),)*
                }
            }

            $(
                /// # Safety
                /// The driver's own rules for this function.
                #[inline]
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Result<(), $crate::Error> {
                    let Some(function) = self.$name else {
                        return Err($crate::drivers::symbols::missing(stringify!($name)));
                    };
                    // SAFETY: passed on from the caller.
                    match unsafe { function($($argument),*) } {
                        0 => Ok(()),
                        code => Err(self.error(stringify!($name), code)),
                    }
                }
            )*
        }
    };
}
pub(crate) use driver_functions;

#[cold]
pub(crate) fn missing(function: &str) -> crate::Error {
    crate::Error::unsupported(format!("the driver is too old to have {function}; update it"))
}

/// Turns the outcome of a query into whether the work is done.
#[inline]
pub(crate) fn is_ready(
    outcome: Result<(), crate::Error>,
    not_ready: u32,
) -> Result<bool, crate::Error> {
    match outcome {
        Err(crate::Error::Driver { code, .. }) if code == not_ready.into() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_tries_only_its_own_names() {
        let names = ["libcuda.so.1", "libcuda.so", "nvcuda.dll"];
        let tried = |suffix| Vec::from_iter(named_for(suffix, &names));
        assert_eq!([tried(".so"), tried(".dll"), tried(".dylib")], [&names[..2], &names[2..], &[]]);
    }
}
