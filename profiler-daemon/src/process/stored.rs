//! Picks the VM's own thread object out of all that libjvm gives `pthread_setspecific`.
//!
//! HotSpot has one key for it, but whatever is linked into libjvm may have more.

/// What one thread has stored.
#[derive(Default)]
pub struct StoredValue {
    /// The argument of its start routine, which in HotSpot is the object.
    pub argument: Option<u64>,
    /// The key that is taken for the VM's, and the latest value under it that was not null.
    chosen: Option<(u64, u64)>,
    /// Whether null has been stored since: the VM has finished with the thread.
    is_cleared: bool,
}

impl StoredValue {
    /// Records a call, and says whether it concerns the VM's object. `vm_key` is the process's key
    /// for that, once a thread has proved it by storing its own argument or the object that is `known`.
    /// Until then, a thread's first key stands in.
    pub fn note(&mut self, key: u64, value: u64, known: Option<u64>, vm_key: &mut Option<u64>) -> bool {
        if value != 0 && (known == Some(value) || (vm_key.is_none() && self.argument == Some(value))) {
            *vm_key = Some(key);
        }
        if vm_key.or(self.chosen.map(|(key, _)| key)).is_some_and(|wanted| wanted != key) {
            return false;
        }
        self.is_cleared = value == 0;
        if value != 0 {
            self.chosen = Some((key, value));
        }
        true
    }

    /// The object that the thread has, or last had.
    pub fn latest(&self) -> Option<u64> {
        self.chosen.map(|(_, value)| value)
    }

    /// The object, unless the VM may have freed it.
    pub fn current(&self) -> Option<u64> {
        self.latest().filter(|_| !self.is_cleared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(argument: Option<u64>, calls: &[(u64, u64)], vm_key: &mut Option<u64>) -> StoredValue {
        let mut stored = StoredValue { argument, ..StoredValue::default() };
        calls.iter().for_each(|&(key, value)| _ = stored.note(key, value, None, vm_key));
        stored
    }

    #[test]
    fn key_that_gets_the_start_argument_is_the_vms_for_all_threads() {
        let mut vm_key = None;
        assert_eq!(after(Some(0xa0), &[(1, 0x11), (2, 0xa0), (1, 0x12)], &mut vm_key).current(), Some(0xa0));
        assert_eq!(after(None, &[(1, 0x13), (2, 0xb0), (1, 0)], &mut vm_key).current(), Some(0xb0));
    }

    #[test]
    fn without_proof_the_first_key_with_a_value_counts() {
        assert_eq!(after(None, &[(3, 0), (1, 0x11), (2, 0x21), (1, 0x12)], &mut None).current(), Some(0x12));
    }

    #[test]
    fn null_ends_the_object_but_its_address_stays_on_record() {
        let stored = after(None, &[(1, 0x11), (1, 0)], &mut None);
        assert_eq!((stored.current(), stored.latest()), (None, Some(0x11)));
    }
}
