//! Finds the site at an address in the code cache, as it was when the sample was taken.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::arch::compiled;
use super::blob::{Blob, Kind, Nmethod};
use super::interpreter::{Interpreter, Stage};
use super::method::{Method, Spot};
use super::scopes::PcDescs;
use super::site::{Frames, JvmSite, UnwindRule, by_frame_pointer, frameless, whole_frame};
use super::unloading::{Epoch, Freed, LONGEST_EPOCH, Proof, Witness};
use super::{JvmUnwinder, arch, stubs};
use crate::model::{Frame, FrameKind};
use crate::time::Monotonic;
use crate::trace::FrameGuard;
use crate::unwind::Position;

const MAX_PROVED_METHODS: usize = 128;

/// A blob that has been seen.
pub struct KnownBlob {
    blob: Blob,
    witness: Witness,
    is_gone: Cell<bool>,
    /// The methods in its code that have been proved, by address. The VM frees none of them before the blob.
    methods: RefCell<Vec<(u64, Weak<Method>)>>,
    /// See [`PcDescs::safepoints`]. A hot method keeps being interrupted at new addresses, nearly all between those.
    safepoints: RefCell<Option<Box<[u32]>>>,
}

impl KnownBlob {
    fn is_between_safepoints(&self, offset: u64) -> bool {
        self.safepoints.borrow().as_ref().is_some_and(|all| all.iter().all(|&it| u64::from(it) != offset))
    }

    /// Whether it is still there, as far as is known, and a sample has been in it since `time`.
    pub fn is_used_since(&self, time: Monotonic) -> bool {
        !self.is_gone.get() && self.witness.last_seen() + LONGEST_EPOCH >= time
    }
}

/// An address, and whether it is a return address.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct SiteKey(u64);

impl SiteKey {
    /// No code has the top bit in its address.
    const AFTER_CALL: u64 = 1 << 63;

    #[inline(always)]
    fn new(address: u64, position: Position) -> Option<Self> {
        let mark = if position == Position::AfterCall { Self::AFTER_CALL } else { 0 };
        (address < Self::AFTER_CALL).then_some(Self(address | mark))
    }

    pub fn is_return(self) -> bool {
        self.0 >= Self::AFTER_CALL
    }
}

/// A site that is valid for as long as its blob is.
pub struct KnownSite {
    pub blob: Rc<KnownBlob>,
    pub site: Rc<JvmSite>,
    /// When its blob was last proved. To ask the blob would be another cache miss for each frame.
    proved_in: Cell<Epoch>,
}

/// A site that has just been worked out.
enum SiteLookup {
    /// It is valid for as long as its blob is.
    Cacheable(JvmSite),
    /// It serves only this sample, since something could not be read or confirmed.
    Provisional(JvmSite),
}

impl JvmUnwinder<'_> {
    /// The site at `address`. None if no frame can be there.
    #[inline]
    pub(super) fn site(&mut self, address: u64, position: Position) -> Option<Rc<JvmSite>> {
        let key = SiteKey::new(address, position)?;
        self.proved_at(key).cloned().or_else(|| self.new_site(key, address, position))
    }

    /// The site at `return_address`, if it is known already and is still there.
    #[inline(always)]
    pub(super) fn proved_site(&self, return_address: u64) -> Option<&JvmSite> {
        self.proved_at(SiteKey::new(return_address, Position::AfterCall)?).map(|site| &**site)
    }

    #[inline(always)]
    fn proved_at(&self, key: SiteKey) -> Option<&Rc<JvmSite>> {
        let known = self.jvm.sites.get(&key)?;
        (self.jvm.unloading.covers(known.proved_in.get(), self.time) || self.prove_site(known))
            .then_some(&known.site)
    }

    #[inline(never)]
    fn prove_site(&self, known: &KnownSite) -> bool {
        let is_certain = self.prove(&known.blob) == Proof::Certain;
        if is_certain {
            known.proved_in.set(known.blob.witness.in_use_during());
        }
        is_certain
    }

    fn prove(&self, known: &KnownBlob) -> Proof {
        if known.is_gone.get() {
            return Proof::Gone;
        }
        let proof = self.jvm.unloading.prove(&known.witness, self.time, || self.is_still_there(&known.blob));
        known.is_gone.set(proof == Proof::Gone);
        proof
    }

    fn is_still_there(&self, blob: &Blob) -> Option<bool> {
        match Blob::read(blob.extent.start, &self.jvm.vm) {
            Some(now) => Some(now == *blob),
            None => self.jvm.vm.is_alive().then_some(false),
        }
    }

    #[cold]
    fn new_site(&mut self, key: SiteKey, address: u64, position: Position) -> Option<Rc<JvmSite>> {
        let (known, proof) = self.blob_at(address)?;
        let (site, is_cacheable) = match self.compute_site(&known, address, position)? {
            SiteLookup::Cacheable(site) => (site, true),
            SiteLookup::Provisional(site) => (site, false),
        };
        // The blob's code and tables were read after the proof, so it has to be there still.
        let is_compiled = matches!(known.blob.kind, Kind::Compiled(_));
        if is_compiled && (proof != Proof::Certain || self.is_still_there(&known.blob) == Some(false)) {
            known.methods.take();
            known.safepoints.take();
            let frames = if let Frames::Deoptimized(slot) = site.frames {
                Frames::Deoptimized(slot)
            } else {
                Frames::Unknown
            };
            return Some(Rc::new(JvmSite { frames, ..site }));
        }
        let site = Rc::new(site);
        if is_cacheable {
            let proved_in = Cell::new(Epoch::NONE);
            self.jvm.sites.insert(key, KnownSite { blob: known, site: Rc::clone(&site), proved_in });
        }
        Some(site)
    }

    fn blob_at(&mut self, address: u64) -> Option<(Rc<KnownBlob>, Proof)> {
        let nearest = self.jvm.blobs.range(..=address).next_back().map(|(_, known)| known);
        if let Some(known) =
            nearest.filter(|known| (known.blob.code..known.blob.extent.end).contains(&address))
            && let proof @ (Proof::Certain | Proof::Doubtful) = self.prove(known)
        {
            return Some((Rc::clone(known), proof));
        }
        let jvm = &mut *self.jvm;
        let start = jvm.code_cache.blob_at(address, &jvm.vm.layout.heaps, &jvm.vm.memory)?;
        let blob =
            Blob::read(start, &jvm.vm).filter(|blob| (blob.code..blob.extent.end).contains(&address))?;
        while let Some((&start, old)) = jvm.blobs.range(..blob.extent.end).next_back()
            && old.blob.extent.end > blob.extent.start
        {
            old.is_gone.set(true);
            jvm.unloading.retract(&old.witness);
            jvm.blobs.remove(&start);
        }
        let known = Rc::new(KnownBlob {
            blob,
            witness: jvm.unloading.witness(Freed::Code, &jvm.vm.memory),
            is_gone: Cell::new(false),
            methods: RefCell::default(),
            safepoints: RefCell::default(),
        });
        jvm.blobs.insert(start, Rc::clone(&known));
        let proof = self.prove(&known);
        Some((known, proof))
    }

    /// The size of the frames of the compiled method at `address`.
    pub(super) fn frame_bytes_at(&mut self, address: u64) -> Option<u64> {
        let (known, _) = self.blob_at(address)?;
        Some(known.blob.frame_bytes)
            .filter(|&bytes| bytes != 0 && matches!(known.blob.kind, Kind::Compiled(_)))
    }

    fn stub_frame(&mut self, name: &str) -> FrameGuard {
        self.jvm.guards.define(Frame::plain(FrameKind::Native, name), &mut self.updates.borrow_mut())
    }

    fn stub(&mut self, name: &str) -> Frames {
        Frames::Stub(self.stub_frame(name))
    }

    fn compute_site(&mut self, known: &KnownBlob, address: u64, position: Position) -> Option<SiteLookup> {
        let blob = &known.blob;
        let (frames, rules) = match &blob.kind {
            Kind::Compiled(nmethod) => return self.in_compiled(known, nmethod, address, position),
            Kind::Interpreter => return Some(self.in_interpreter(address)),
            Kind::Stub(name) => return self.in_stub(blob, name, address, position),
            Kind::Deoptimizer(name) => {
                let rules = self.jvm.stubs.rules(blob, address, position, &self.jvm.vm)?;
                (Frames::Deoptimizing(self.stub_frame(name)), rules)
            }
            Kind::Dispatch(_) if position == Position::AfterCall => return None,
            Kind::Dispatch(name) => (self.stub(name), vec![UnwindRule::Offsets(frameless())]),
            Kind::Adapter(name) => {
                (self.stub(name), arch::stubs::adapter_rules(address, position, &self.jvm.vm)?)
            }
        };
        Some(SiteLookup::Cacheable(JvmSite::new(frames, rules)))
    }

    fn in_interpreter(&mut self, address: u64) -> SiteLookup {
        let jvm = &mut *self.jvm;
        if jvm.interpreter.is_none() {
            jvm.interpreter = Interpreter::read(&jvm.vm);
        }
        let framed = || JvmSite::new(Frames::Interpreted, [UnwindRule::Interpreter]);
        SiteLookup::Cacheable(
            match jvm.interpreter.as_ref().and_then(|interpreter| interpreter.stage(address, &jvm.vm)) {
                None => return SiteLookup::Provisional(framed()),
                Some(Stage::Framed) => framed(),
                Some(Stage::Entering(rule)) => JvmSite::new(Frames::Entering, [rule]),
                Some(Stage::Frameless(rule)) => JvmSite::new(self.stub("interpreter"), rule),
            },
        )
    }

    fn in_stub(
        &mut self,
        blob: &Blob,
        blob_name: &str,
        address: u64,
        position: Position,
    ) -> Option<SiteLookup> {
        let jvm = &mut *self.jvm;
        let is_return = position == Position::AfterCall;
        let is_routine = stubs::holds_routines(blob_name);
        let listed = is_routine.then(|| jvm.stubs.find(address, &jvm.code_cache, &jvm.vm)).flatten();
        let is_named = listed.is_some() || !is_routine;
        let name = listed.map_or(blob_name, |(_, name)| name).to_owned();
        let site = if is_return && address == jvm.call_stub_return {
            JvmSite::new(self.stub("call_stub"), [UnwindRule::Offsets(by_frame_pointer())])
        } else if is_return
            && is_routine
            && jvm.vm.layout.release >= 19
            && arch::stubs::continuation_entry_offset(address, &jvm.vm).is_some()
        {
            JvmSite::new(Frames::ReturnBarrier, [UnwindRule::Carrier])
        } else if stubs::is_continuation(&name) {
            JvmSite::new(self.stub(&name), [UnwindRule::Carrier])
        } else {
            let rules = jvm.stubs.rules(blob, address, position, &jvm.vm)?;
            JvmSite::new(self.stub(&name), rules)
        };
        let may_get_name =
            !is_named && self.jvm.stubs.may_learn_more() && address != self.jvm.call_stub_return;
        Some(if may_get_name { SiteLookup::Provisional(site) } else { SiteLookup::Cacheable(site) })
    }

    fn in_compiled(
        &mut self,
        known: &KnownBlob,
        nmethod: &Nmethod,
        address: u64,
        position: Position,
    ) -> Option<SiteLookup> {
        let (vm, blob) = (&self.jvm.vm, &known.blob);
        if position == Position::AfterCall && !nmethod.is_native && nmethod.deopt_handlers.contains(&address)
        {
            return Some(SiteLookup::Cacheable(JvmSite::new(
                Frames::Deoptimized(nmethod.original_pc_slot),
                [],
            )));
        }
        let offset = address.checked_sub(blob.code)?;
        let read = match position {
            Position::Interrupted => compiled::interrupted(blob, nmethod, address, vm).and_then(|found| {
                let methods = if found.is_at_edge || nmethod.is_native {
                    Some(vec![(nmethod.method, Spot::Edge)])
                } else if !vm.debugs_non_safepoints && known.is_between_safepoints(offset) {
                    Some(vec![(nmethod.method, Spot::Unknown)])
                } else {
                    let descs = PcDescs::read(nmethod, vm)?;
                    known.safepoints.replace(descs.safepoints(vm));
                    descs.methods(nmethod, offset, vm)
                };
                Some((found.rules, methods))
            }),
            Position::AfterCall => PcDescs::read(nmethod, vm).and_then(|descs| {
                let mut rules = compiled::after_leaf_call(blob, nmethod, address, vm)?;
                let whole = whole_frame(blob, 0);
                rules.extend((!rules.contains(&whole) && descs.has(offset)).then_some(whole));
                Some((rules, descs.methods(nmethod, offset, vm)))
            }),
        };
        let Some((rules, methods)) = read else {
            // The JVM has exited. A physical frame is all that is left, and only a leaf can do without more.
            let frames = if position == Position::Interrupted {
                self.java_frames(known, &[(nmethod.method, Spot::Unknown)])
            } else {
                None
            };
            let rules = vec![whole_frame(blob, 0)];
            return Some(SiteLookup::Provisional(JvmSite::new(frames.unwrap_or(Frames::Unknown), rules)));
        };
        if rules.is_empty() && position == Position::AfterCall {
            return None;
        }
        Some(match methods.and_then(|methods| self.java_frames(known, &methods)) {
            Some(frames) => SiteLookup::Cacheable(JvmSite::new(frames, rules)),
            None => SiteLookup::Provisional(JvmSite::new(Frames::Unknown, rules)),
        })
    }

    /// The method at `address`, which the code of `known` has.
    fn method_in(&mut self, known: &KnownBlob, address: u64) -> Option<Rc<Method>> {
        let mut proved = known.methods.borrow_mut();
        if let Some(method) =
            proved.iter().find(|(it, _)| *it == address).and_then(|(_, method)| method.upgrade())
        {
            return Some(method);
        }
        let method = self.method(address)?;
        proved.retain(|(_, method)| method.strong_count() > 0);
        if proved.len() < MAX_PROVED_METHODS {
            proved.reserve_exact(1);
            proved.push((address, Rc::downgrade(&method)));
        }
        Some(method)
    }

    fn java_frames(&mut self, known: &KnownBlob, methods: &[(u64, Spot)]) -> Option<Frames> {
        // Every method is looked at even after a failure, so that the next sample finds it seen before.
        let frames: Vec<_> = methods
            .iter()
            .map(|&(address, spot)| {
                let method = self.method_in(known, address)?;
                Some((method.frame(spot, &self.jvm.guards, &mut self.updates.borrow_mut()), method))
            })
            .collect();
        frames.into_iter().collect::<Option<_>>().map(Frames::Java)
    }
}
