// The test finds each line by the comment at its end.
use std::hint::black_box;

#[inline(never)]
fn spin() {
    for turn in 0..300_000_000_u64 {
        black_box(turn);
    }
}

mod shop {
    pub struct Till;

    impl Till {
        #[inline(always)]
        fn add(&self) {
            super::spin(); // third
            super::black_box(3);
        }
    }

    #[inline(always)]
    fn scan() {
        Till.add(); // second
        super::black_box(2);
    }

    #[inline(never)]
    pub fn checkout() {
        scan(); // first
        super::black_box(1);
    }
}

fn main() {
    shop::checkout();
    black_box(0);
}
