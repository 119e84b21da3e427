//! These tables list the entry points of the common allocators, beyond those of C, each with its role.

use super::real::Real;
use super::roles::Role::{self, *};
use super::roles::Size::*;
use super::roles::{Function, pass_on};

pub struct Extra {
    pub real: &'static Real,
    pub hook: Function,
    pub role: Role,
}

/// Makes the table `$table` of entry points, with a hook for each.
macro_rules! extras {
    ($table:ident: $($role:expr => $($name:literal)*;)*) => {
        pub static $table: &[Extra] = &[$($({
            static REAL: Real = Real::new($name, core::ptr::null());
            unsafe extern "C" fn tickscope_hook(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                // SAFETY: the program's arguments are passed on to the function that it meant.
                unsafe { pass_on(&REAL, const { &$role }, [a, b, c, d, e, f]) }
            }
            Extra { real: &REAL, hook: tickscope_hook, role: $role }
        },)*)*];
    };
}

// Any allocator may have these. They are hooked only in the one that also has `malloc`.
extras! { STANDARD:
    Allocates(At(0)) => c"_Znwm" c"_ZnwmRKSt9nothrow_t" c"_ZnwmSt11align_val_t" c"_ZnwmSt11align_val_tRKSt9nothrow_t"
        c"_Znam" c"_ZnamRKSt9nothrow_t" c"_ZnamSt11align_val_t" c"_ZnamSt11align_val_tRKSt9nothrow_t" c"__libc_malloc"
        c"__libc_valloc" c"__libc_pvalloc";
    Allocates(At(1)) => c"__libc_memalign";
    Allocates(Product(0, 1)) => c"__libc_calloc";
    Resizes(0, At(1)) => c"__libc_realloc";
    ResizesOrFrees(0, At(1)) => c"reallocf";
    ResizesThrough(Product(1, 2)) => c"reallocarr";
    Frees => c"_ZdlPv" c"_ZdlPvm" c"_ZdlPvRKSt9nothrow_t" c"_ZdlPvSt11align_val_t" c"_ZdlPvmSt11align_val_t"
        c"_ZdlPvSt11align_val_tRKSt9nothrow_t" c"_ZdaPv" c"_ZdaPvm" c"_ZdaPvRKSt9nothrow_t" c"_ZdaPvSt11align_val_t"
        c"_ZdaPvmSt11align_val_t" c"_ZdaPvSt11align_val_tRKSt9nothrow_t" c"free_sized" c"free_aligned_sized" c"cfree" c"vfree"
        c"__libc_free" c"__libc_cfree";
}

// Each of these belongs to one allocator, and is hooked in whichever library has it.
extras! { OWN:
    // jemalloc, with and without its usual prefix
    Allocates(At(0)) => c"mallocx" c"je_mallocx" c"je_malloc" c"je_valloc";
    Allocates(At(1)) => c"je_memalign" c"je_aligned_alloc";
    Allocates(Product(0, 1)) => c"je_calloc";
    AllocatesThrough(At(2)) => c"je_posix_memalign";
    Resizes(0, At(1)) => c"rallocx" c"je_rallocx" c"je_realloc";
    Stretches => c"xallocx" c"je_xallocx";
    Frees => c"dallocx" c"sdallocx" c"je_dallocx" c"je_sdallocx" c"je_free" c"je_free_sized" c"je_free_aligned_sized";
    // tcmalloc
    Allocates(At(0)) => c"tc_malloc" c"tc_malloc_skip_new_handler" c"tc_valloc" c"tc_pvalloc" c"tc_new"
        c"tc_new_nothrow" c"tc_new_aligned" c"tc_new_aligned_nothrow" c"tc_newarray" c"tc_newarray_nothrow"
        c"tc_newarray_aligned" c"tc_newarray_aligned_nothrow";
    Allocates(At(1)) => c"tc_memalign";
    Allocates(Product(0, 1)) => c"tc_calloc";
    AllocatesThrough(At(2)) => c"tc_posix_memalign";
    Resizes(0, At(1)) => c"tc_realloc";
    Frees => c"tc_free" c"tc_free_sized" c"tc_cfree" c"tc_delete" c"tc_delete_sized" c"tc_delete_nothrow"
        c"tc_delete_aligned" c"tc_delete_sized_aligned" c"tc_delete_aligned_nothrow" c"tc_deletearray"
        c"tc_deletearray_sized" c"tc_deletearray_nothrow" c"tc_deletearray_aligned" c"tc_deletearray_sized_aligned"
        c"tc_deletearray_aligned_nothrow";
    // mimalloc. The forms that take a heap have it first.
    Allocates(At(0)) => c"mi_malloc" c"mi_zalloc" c"mi_malloc_small" c"mi_zalloc_small" c"mi_malloc_aligned"
        c"mi_malloc_aligned_at" c"mi_zalloc_aligned" c"mi_zalloc_aligned_at" c"mi_valloc" c"mi_pvalloc" c"mi_new"
        c"mi_new_nothrow" c"mi_new_aligned" c"mi_new_aligned_nothrow";
    Allocates(At(1)) => c"mi_memalign" c"mi_aligned_alloc" c"mi_heap_malloc" c"mi_heap_zalloc" c"mi_heap_malloc_small"
        c"mi_heap_malloc_aligned" c"mi_heap_malloc_aligned_at" c"mi_heap_zalloc_aligned" c"mi_heap_zalloc_aligned_at"
        c"mi_heap_alloc_new";
    Allocates(Product(0, 1)) => c"mi_calloc" c"mi_mallocn" c"mi_calloc_aligned" c"mi_calloc_aligned_at" c"mi_new_n";
    Allocates(Product(1, 2)) => c"mi_heap_calloc" c"mi_heap_mallocn" c"mi_heap_calloc_aligned"
        c"mi_heap_calloc_aligned_at" c"mi_heap_alloc_new_n";
    AllocatesThrough(At(2)) => c"mi_posix_memalign";
    CopiesString => c"mi_strdup" c"mi_strndup" c"mi_mbsdup" c"mi_heap_strdup" c"mi_heap_strndup";
    Resizes(0, At(1)) => c"mi_realloc" c"mi_rezalloc" c"mi_realloc_aligned" c"mi_realloc_aligned_at"
        c"mi_rezalloc_aligned" c"mi_rezalloc_aligned_at" c"mi_new_realloc";
    Resizes(0, Product(1, 2)) => c"mi_reallocn" c"mi_recalloc" c"mi_reallocarray" c"mi_recalloc_aligned"
        c"mi_recalloc_aligned_at" c"mi_aligned_recalloc" c"mi_aligned_offset_recalloc" c"mi_new_reallocn";
    Resizes(1, At(2)) => c"mi_heap_realloc" c"mi_heap_rezalloc" c"mi_heap_realloc_aligned"
        c"mi_heap_realloc_aligned_at" c"mi_heap_rezalloc_aligned" c"mi_heap_rezalloc_aligned_at";
    Resizes(1, Product(2, 3)) => c"mi_heap_reallocn" c"mi_heap_recalloc" c"mi_heap_recalloc_aligned"
        c"mi_heap_recalloc_aligned_at";
    ResizesOrFrees(0, At(1)) => c"mi_reallocf";
    ResizesOrFrees(1, At(2)) => c"mi_heap_reallocf";
    ResizesThrough(Product(1, 2)) => c"mi_reallocarr";
    Expands => c"mi_expand" c"mi__expand";
    Frees => c"mi_free" c"mi_cfree" c"mi_free_size" c"mi_free_aligned" c"mi_free_size_aligned";
    DestroysHeap => c"mi_heap_destroy";
    // oneTBB's allocator, and snmalloc
    Allocates(At(0)) => c"scalable_malloc" c"scalable_aligned_malloc" c"sn_malloc";
    Allocates(At(1)) => c"sn_memalign" c"sn_aligned_alloc";
    Allocates(Product(0, 1)) => c"scalable_calloc" c"sn_calloc";
    AllocatesThrough(At(2)) => c"scalable_posix_memalign" c"sn_posix_memalign";
    Resizes(0, At(1)) => c"scalable_realloc" c"scalable_aligned_realloc" c"sn_realloc";
    Frees => c"scalable_free" c"scalable_aligned_free" c"sn_free";
}
