//! The messages that `build.rs` compiles from `proto/`.

pub mod admin {
    tonic::include_proto!("flightgate.admin.v1");

    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("admin");
}

pub mod flight {
    tonic::include_proto!("flight");
}
