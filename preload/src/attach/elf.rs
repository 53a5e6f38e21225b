//! Reading and rewriting the loader's tables of the libraries in this process.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::{io, ptr, slice};

use libc::{
    Elf64_Phdr, Elf64_Sym, PF_R, PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info,
};

use crate::map::Map;

// The tags of the dynamic section's entries.
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// The relocations that put a symbol's address in a slot: `64`, `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_KINDS: [u32; 3] =
    if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    _addend: isize,
}

/// A loaded library, or the program itself. Only `for_each` lends one, while the loader cannot unload it,
/// and the loader has already relied on every table that is read here.
pub struct Library<'a> {
    base: usize,
    segments: &'a [Elf64_Phdr],
}

pub struct Export<'a> {
    pub name: &'a CStr,
    pub address: usize,
    /// Otherwise its address is data, or is only chosen when it is looked up.
    pub is_function: bool,
}

/// Calls `visit` until it gives true.
fn iterate(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes its own record, and the pointer that it was given below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info).into() }
    }
    // SAFETY: `visit` outlives the call. The loader's lock for this list is recursive, and is not the one
    // that it holds while constructors run.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// How many libraries have ever been loaded.
pub fn count_loads() -> u64 {
    let mut loads = 0;
    iterate(&mut |info| {
        loads = info.dlpi_adds;
        true
    });
    loads
}

pub fn for_each(mut visit: impl FnMut(&Library)) {
    iterate(&mut |info| {
        // SAFETY: the record describes that many headers.
        let segments = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        visit(&Library { base: info.dlpi_addr as usize, segments });
        false
    });
}

fn at<T>(address: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(address)
}

impl<'a> Library<'a> {
    fn span(&self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }

    fn segment(&self, kind: u32) -> Option<Range<usize>> {
        self.segments
            .iter()
            .find(|segment| segment.p_type == kind)
            .map(|segment| self.span(segment))
    }

    fn loaded_segment(&self, address: usize) -> Option<&Elf64_Phdr> {
        self.segments.iter().find(|it| it.p_type == PT_LOAD && self.span(it).contains(&address))
    }

    pub fn contains(&self, address: usize) -> bool {
        self.loaded_segment(address).is_some()
    }

    fn entry(&self, wanted: usize) -> Option<usize> {
        let addresses = self.segment(PT_DYNAMIC)?.step_by(size_of::<[usize; 2]>());
        // SAFETY: the segment is made of such pairs.
        let entries = addresses.map(|address| unsafe { at::<[usize; 2]>(address).read() });
        entries
            .take_while(|&[tag, _]| tag != 0)
            .find(|&[tag, _]| tag == wanted)
            .map(|[_, value]| value)
    }

    /// The loader has made such an entry absolute, unless the section is read-only.
    fn table<T>(&self, tag: usize) -> Option<*mut T> {
        let value = self.entry(tag)?;
        [value, value.wrapping_add(self.base)].into_iter().find(|&it| self.contains(it)).map(at)
    }

    fn string(&self, offset: usize) -> Option<&'a CStr> {
        // SAFETY: each caller has the offset from one of the library's own tables.
        Some(unsafe { CStr::from_ptr(self.table::<std::ffi::c_char>(DT_STRTAB)?.add(offset)) })
    }

    pub fn soname(&self) -> Option<&'a CStr> {
        self.string(self.entry(DT_SONAME)?)
    }

    /// Only the hash tables say how long the symbol table is.
    fn count_symbols(&self) -> Option<usize> {
        // SAFETY: this follows the two tables' layouts.
        unsafe {
            if let Some(hash) = self.table::<u32>(DT_HASH) {
                return Some(*hash.add(1) as usize);
            }
            let hash = self.table::<u32>(DT_GNU_HASH)?;
            let [buckets, first, filter_words] =
                hash.cast::<[u32; 3]>().read().map(|it| it as usize);
            let buckets = slice::from_raw_parts(hash.add(4 + 2 * filter_words), buckets);
            let last_chain =
                Some(*buckets.iter().max()? as usize).filter(|&start| start >= first)?;
            // A chain's last hash is odd.
            let is_last = |index: &usize| *buckets.as_ptr_range().end.add(index - first) & 1 == 1;
            (last_chain..usize::MAX).find(is_last).map(|last| last + 1)
        }
    }

    /// Each comes as a copy, with its place in the table.
    fn symbols(&self) -> impl Iterator<Item = (*mut Elf64_Sym, Elf64_Sym)> {
        let (table, count) =
            self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.count_symbols()).unwrap_or((at(0), 0));
        // SAFETY: the table has that many.
        (0..count).map(move |index| unsafe { (table.add(index), table.add(index).read()) })
    }

    pub fn exports(&self) -> impl Iterator<Item = Export<'a>> {
        const STT_FUNC: u8 = 2;
        self.symbols().filter(|(_, symbol)| symbol.st_shndx != 0).filter_map(|(_, symbol)| {
            Some(Export {
                name: self.string(symbol.st_name as usize)?,
                address: self.base.wrapping_add(symbol.st_value as usize),
                is_function: symbol.st_info & 0xf == STT_FUNC,
            })
        })
    }

    pub fn imports(&self, name: &CStr) -> bool {
        let mut undefined = self.symbols().filter(|(_, symbol)| symbol.st_shndx == 0);
        undefined.any(|(_, symbol)| self.string(symbol.st_name as usize) == Some(name))
    }

    /// Makes later lookups of each address among the keys find its value instead.
    ///
    /// # Safety
    /// Each value can stand in for its key.
    pub unsafe fn redirect_exports(&self, targets: &Map<usize, usize>) -> io::Result<()> {
        let writes = self.symbols().filter_map(|(place, symbol)| {
            let target = targets.get(&self.base.wrapping_add(symbol.st_value as usize))?;
            // The loader adds the base again, and lets the sum wrap.
            let field = place.addr() + std::mem::offset_of!(Elf64_Sym, st_value);
            Some((field, target.wrapping_sub(self.base)))
        });
        // SAFETY: passed on from the caller.
        unsafe { self.write(writes.collect()) }
    }

    /// Does the same for the lookups that the loader has made for this library.
    ///
    /// # Safety
    /// Each value can stand in for its key.
    pub unsafe fn redirect_imports(&self, targets: &Map<usize, usize>) -> io::Result<()> {
        let relocations = |table, bytes| -> &[Relocation] {
            let Some((table, bytes)) = self.table(table).zip(self.entry(bytes)) else { return &[] };
            // SAFETY: the table has that size.
            unsafe { slice::from_raw_parts(table, bytes / size_of::<Relocation>()) }
        };
        // A large library starts with a million that name no symbol.
        let data =
            relocations(DT_RELA, DT_RELASZ).iter().skip(self.entry(DT_RELACOUNT).unwrap_or(0));
        let writes = data.chain(relocations(DT_JMPREL, DT_PLTRELSZ)).filter_map(|relocation| {
            (relocation.symbol != 0 && ADDRESS_KINDS.contains(&relocation.kind)).then_some(())?;
            let slot = self.base.wrapping_add(relocation.offset);
            // SAFETY: the loader has written a word there. It may be binding that slot lazily just now, but
            // not to the driver, which nobody has called yet.
            Some((slot, *targets.get(&unsafe { at::<usize>(slot).read_unaligned() })?))
        });
        // SAFETY: passed on from the caller.
        unsafe { self.write(writes.collect()) }
    }

    /// Writes words at addresses in this library, and leaves each page as protected as it was.
    ///
    /// # Safety
    /// The new words are right for whoever reads them.
    unsafe fn write(&self, mut writes: Vec<(usize, usize)>) -> io::Result<()> {
        // SAFETY: it has no requirements.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address & !(page_bytes - 1);
        let sealed =
            self.segment(PT_GNU_RELRO).map_or(0..0, |it| page_of(it.start)..page_of(it.end));
        writes.sort_unstable();
        for writes in writes.chunk_by(|a, b| page_of(a.0) == page_of(b.0)) {
            let first = writes[0].0;
            let flags = self.loaded_segment(first).ok_or(io::ErrorKind::InvalidData)?.p_flags;
            let flags = if sealed.contains(&first) { flags & !PF_W } else { flags };
            let rights =
                [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
            let rights =
                rights.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, it)| it).sum();
            // SAFETY: the page is this library's, and never has fewer rights than the loader gave it.
            let protect =
                |rights| match unsafe { libc::mprotect(at(page_of(first)), page_bytes, rights) } {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                };
            if writes.iter().any(|(address, _)| address % align_of::<usize>() != 0) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            protect(rights | libc::PROT_WRITE)?;
            // SAFETY: the words are aligned and now writable, and the rest is passed on from the caller.
            writes
                .iter()
                .for_each(|&(address, word)| unsafe { at::<usize>(address).write_volatile(word) });
            protect(rights)?;
        }
        Ok(())
    }
}
