//! One hand-assembled case for each hazard.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Position::{AfterCall, Interrupted};
use super::*;
use crate::unwind::Formula;
use crate::unwind::arch::Register;

const START: u64 = 0x1000;
const TABLE: u64 = 0x2000;
/// A call through the GOT, of which nothing can be known.
const CALL: &str = "ff1500100000";

/// Machine code in hexadecimal, in which `|` marks the address to analyze.
#[derive(Default)]
struct Case<'a> {
    text: &'a str,
    function_starts: &'a [u64],
    table: &'a [i32],
}

fn bytes(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

impl Case<'_> {
    fn find(&self, position: Position) -> Option<HeuristicRule> {
        let text = self.text.replace("CALL", CALL);
        let address = START + bytes(text.split_once('|').unwrap().0).len() as u64;
        let table: Vec<u8> = self.table.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        let data = |address| (address == TABLE).then_some(table.as_slice());
        let code =
            Code { bytes: &bytes(&text), address: START, function_starts: self.function_starts, data: &data };
        analyze(&code, address, position)
    }
}

fn find(text: &str, position: Position) -> Option<HeuristicRule> {
    Case { text, ..Case::default() }.find(position)
}

/// A frame in which no register but `rbx` and `rbp` may be saved.
fn frame(base: Register, offset: i32, rbx: Option<i16>, rbp: Option<i16>) -> Option<HeuristicRule> {
    let saved = [rbx, rbp, None, None, None, None].map(|slot| slot.map_or(Saved::Unchanged, Saved::At));
    Some(HeuristicRule::Frame(Offsets { base, offset, saved }))
}

fn on_rsp(offset: i32, rbx: Option<i16>) -> Option<HeuristicRule> {
    frame(Register::SP, offset, rbx, None)
}

#[test]
fn register_has_a_slot_only_between_its_push_and_its_pop() {
    // push rbx; xor ebx, ebx; pop rbx; ret
    assert_eq!(find("|53 31db 5b c3", Interrupted), on_rsp(8, None));
    assert_eq!(find("53 |31db 5b c3", Interrupted), on_rsp(16, Some(-16)));
    assert_eq!(find("53 31db 5b |c3", Interrupted), on_rsp(8, None));
}

#[test]
fn lone_jump_to_an_argument_is_a_function_if_its_address_is_taken() {
    // ret; jmp rdx; lea rcx, [the jump, or the ret before it]; ret
    assert_eq!(find("c3 |ffe2 488d0df7ffffff c3", Interrupted), on_rsp(8, None));
    assert_eq!(find("c3 |ffe2 488d0df6ffffff c3", Interrupted), None);
}

#[test]
fn register_that_is_never_restored_is_lost() {
    // xor ebp, ebp; pop rbx; ret
    let Some(HeuristicRule::Frame(rule)) = find("|31ed 5b c3", Interrupted) else { panic!("no rule") };
    assert_eq!(rule.saved[1], Saved::Lost);
}

#[test]
fn frame_with_alloca_or_realignment_hangs_on_rbp() {
    // push rbp; mov rbp, rsp; sub rsp, rax (or: and rsp, -64); call; leave; ret
    for text in ["55 4889e5 4829c4 CALL| c9 c3", "55 4889e5 4883e4c0 CALL| c9 c3"] {
        assert_eq!(find(text, AfterCall), frame(Register::BP, 16, None, Some(-16)));
    }
}

#[test]
fn slot_is_not_believed_before_its_push() {
    // push rbp; mov rbp, rsp; push rbx; mov rbx, [rbp-8]; leave; ret
    assert_eq!(find("55 4889e5 |53 488b5df8 c9 c3", Interrupted), frame(Register::BP, 16, None, Some(-16)));
}

#[test]
fn stack_probe_hangs_on_its_limit() {
    // lea r11, [rsp-0x8000]; 1: sub rsp, 0x1000; cmp rsp, r11; jne 1b; add rsp, 0x8000; ret
    let text = "4c8d9c240080ffff 4881ec00100000 4c39dc 75f4 4881c400800000 c3";
    assert_eq!(find(&format!("|{text}"), Interrupted), on_rsp(8, None));
    assert_eq!(
        find(&text.replace("4c39dc", "|4c39dc"), Interrupted),
        frame(Register::R11, 0x8008, None, None)
    );
}

#[test]
fn call_that_ends_a_function_does_not_take_the_next_ones_rule() {
    // push rbx; sub rsp, 16; call; then, without padding: xor eax, eax; ret
    assert_eq!(find("53 4883ec10 CALL| 31c0 c3", AfterCall), on_rsp(32, Some(-16)));
}

#[test]
fn callee_that_never_returns_does_not_lead_into_another_block() {
    // push rbx; je 1f; push rax; push rax; call 2f; 1: pop rbx; ret; 2: jmp 2b
    assert_eq!(find("53 7407 50 50 e802000000| 5b c3 ebfe", AfterCall), on_rsp(32, Some(-16)));
}

#[test]
fn callee_that_returns_only_sometimes_does_not_lead_into_the_next_function() {
    // ret; call 1f; next: ret; 1: push rax; je 2f; call; 2: pop rax; ret
    assert_eq!(find("c3 e801000000| c3 50 7406 CALL 58 c3", AfterCall), None);
}

#[test]
fn unknown_callee_does_not_lead_into_a_block_of_another_depth() {
    // push rbx; je 1f; push rax; push rax; call; 1: pop rbx; ret
    assert_eq!(find("53 7408 50 50 CALL| 5b c3", AfterCall), on_rsp(32, Some(-16)));
}

#[test]
fn unaligned_call_to_a_local_leaf_is_followed() {
    // call 1f; ret; 1: ret
    assert_eq!(find("e801000000| c3 c3", AfterCall), on_rsp(8, None));
}

#[test]
fn cold_part_has_the_frame_of_the_jump_into_it_despite_its_symbol() {
    // cold: xor edi, edi; call; hot: push rbx; je cold; pop rbx; ret
    let case =
        Case { text: "|31ff CALL 53 0f84f1ffffff 5b c3", function_starts: &[START, START + 8], table: &[] };
    assert_eq!(case.find(Interrupted), on_rsp(16, Some(-16)));
}

#[test]
fn endless_loop_is_read_from_its_entry() {
    // ret; nop; push rbx; 1: call; jmp 1b
    assert_eq!(find("c3 90 53 CALL| ebf8", AfterCall), on_rsp(16, Some(-16)));
}

#[test]
fn endless_loop_of_unknown_origin_has_no_rule() {
    assert_eq!(find("c3 CALL| ebf8", AfterCall), None);
}

#[test]
fn jump_table_is_not_taken_for_a_tail_call() {
    // lea rdx, [TABLE]; movsxd rax, [rdx+rax*4]; add rax, rdx; jmp rax; case: pop rbx; ret
    let text = "|488d15f90f0000 48630482 4801d0 ffe0 5b c3";
    assert_eq!(
        Case { text, function_starts: &[], table: &[-0xff0] }.find(Interrupted),
        on_rsp(16, Some(-16))
    );
    assert_eq!(find(text, Interrupted), None);
}

#[test]
fn indirect_jump_after_an_epilogue_is_a_tail_call() {
    // pop rbx; jmp rax
    assert_eq!(find("|5b ffe0", Interrupted), on_rsp(16, Some(-16)));
}

#[test]
fn handler_behind_an_unseen_table_has_the_frame_of_the_dispatch() {
    // push rbx; jmp [rdi+rax*8]; handler: call; jmp [rbx+rax*8]
    let case = Case { text: "53 ff24c7 CALL| ff24c3", function_starts: &[START], table: &[] };
    assert_eq!(case.find(AfterCall), on_rsp(16, Some(-16)));
}

#[test]
fn header_of_molds_plt_counts_its_pushes() {
    // endbr64; push r11; push [GOT+8]; jmp [GOT+16]
    assert_eq!(find("|f30f1efa 4153 ff3500100000 ff2502100000", Interrupted), on_rsp(8, None));
    assert_eq!(find("f30f1efa 4153 |ff3500100000 ff2502100000", Interrupted), on_rsp(16, None));
    assert_eq!(find("f30f1efa 4153 ff3500100000 |ff2502100000", Interrupted), on_rsp(24, None));
}

#[test]
fn return_address_in_a_register_is_found_there() {
    // vfork: pop rdx; syscall; push rdx; ret
    let found = find("5a 0f05 |52 c3", Interrupted);
    let Some(HeuristicRule::Unusual(rule)) = found else { panic!("{found:?}") };
    assert_eq!(rule.cfa, Formula::Register(Register::SP, 0));
    assert!(rule.registers.contains(&(Register::IP, Formula::Register(Register::DX, 0))), "{rule:?}");
}

#[test]
fn clone_has_the_parents_rule_until_the_child_branches_off() {
    // syscall; test rax, rax; je 1f; ret; 1: xor ebp, ebp; pop rax; pop rdi; call rax; mov eax, 60; syscall
    assert_eq!(find("0f05 |4885c0 7401 c3 31ed 58 5f ffd0 b83c000000 0f05 c3", Interrupted), on_rsp(8, None));
    assert_eq!(
        find("0f05 4885c0 7401 c3 31ed 58 5f ffd0| b83c000000 0f05 c3", AfterCall),
        Some(HeuristicRule::Root)
    );
}

#[test]
fn function_right_after_start_is_not_a_root() {
    // xor rbp, rbp; mov rdi, rsp; and rsp, -16; call 1f; 1: ret
    let text = "4831ed 4889e7 4883e4f0 e800000000| c3";
    assert_eq!(find(text, AfterCall), Some(HeuristicRule::Root));
    assert_eq!(find(text, Interrupted), on_rsp(8, None));
}

#[test]
fn clearing_rbp_does_not_make_a_root() {
    // push rbp; xor ebp, ebp; call rax; pop rbp; ret
    assert_eq!(find("55 31ed ffd0| 5d c3", AfterCall), frame(Register::SP, 16, None, Some(-16)));
}

#[test]
fn call_is_found_only_where_it_ends() {
    let before = |text: &str| call_before(&bytes(text), START, START + bytes(text).len() as u64);
    assert_eq!(before("e8 00000100"), Some(Call::Direct(START + 5 + 0x10000)));
    for indirect in ["ffd0", "41ffd4", "ff5008", CALL, "41ff94c400010000"] {
        assert_eq!(before(indirect), Some(Call::Indirect), "{indirect}");
    }
    for other in ["", "0f05", "ffe0", "ffd0 90", "e8 000001"] {
        assert_eq!(before(other), None, "{other}");
    }
}

/// Random bytes, rich in the instructions that steer the analysis.
fn hostile_code() -> impl Strategy<Value = Vec<u8>> {
    let pieces =
        "53 55 5b 5d c3 c9 4889e5 4881ec 4881c4 488da4 e8 e800000000 e9 eb 74 ffe0 ffd0 ff24c5 31ed 0f05";
    let piece = prop::sample::select(pieces.split(' ').map(bytes).collect::<Vec<_>>());
    let piece = prop_oneof![piece, prop::collection::vec(any::<u8>(), 1..5)];
    prop::collection::vec(piece, 0..80).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_a_sane_rule_or_none(
        bytes in hostile_code(),
        start in prop::sample::select(vec![0, START, u64::MAX - 40]),
        function in 0..64u64,
    ) {
        let function_starts = [start.wrapping_add(function)];
        let code = Code { bytes: &bytes, address: start, function_starts: &function_starts, data: &|_| Some(&bytes) };
        for address in (0..bytes.len() as u64 + 3).map(|offset| start.wrapping_add(offset).wrapping_sub(1)) {
            for position in [Interrupted, AfterCall] {
                if let Some(HeuristicRule::Frame(rule)) = analyze(&code, address, position) {
                    prop_assert!(rule.base != Register::SP || rule.offset >= 8);
                    prop_assert!(rule.saved.iter().all(|saved| !matches!(saved, Saved::At(-8..))));
                }
            }
        }
    }
}
