//! Asking for memory before it is needed.
//!
//! Thousands of subscribers do not fit in the cache, and a message for one of them would wait for a
//! dozen misses in a row. So work is taken in groups, and a group's misses are started together.

pub const GROUP: usize = 32;

/// Starts to bring a value into the cache, and does not wait for it.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>() + 63).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: it is only a hint, and cannot fault at any address.
        #[allow(unsafe_code)]
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(value.cast::<i8>().wrapping_add(offset))
        };
    }
}
