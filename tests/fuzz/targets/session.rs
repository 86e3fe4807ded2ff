#![no_main]

#[path = "../../rig/mod.rs"]
mod rig;
#[path = "../session.rs"]
mod session;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = session::run(bytes);
});
