//! As much of testcontainers as rdkafka's tests use. The "container" is the broker at `KAFKA_PORT`.

pub mod kafka {
    pub mod apache {
        #[derive(Default)]
        pub struct Kafka;

        impl Kafka {
            pub fn with_jvm_image(self) -> Self {
                self
            }
        }
    }
}

pub mod testcontainers {
    use std::io::{Error, Result};

    use self::core::{ContainerPort, ContainerRequest};
    use crate::kafka::apache::Kafka;

    pub mod core {
        pub struct ContainerRequest<I>(pub(crate) I);

        pub enum ContainerPort {
            Tcp(u16),
        }
    }

    pub trait ImageExt: Sized {
        fn with_tag(self, _: &str) -> ContainerRequest<Kafka> {
            ContainerRequest(Kafka)
        }

        fn with_env_var(self, _: &str, _: &str) -> Self {
            self
        }
    }

    impl ImageExt for Kafka {}
    impl ImageExt for ContainerRequest<Kafka> {}

    pub mod runners {
        use super::*;

        pub trait AsyncRunner<I> {
            fn start(self) -> impl Future<Output = Result<ContainerAsync<I>>> + Send;
        }

        impl<I: Send> AsyncRunner<I> for ContainerRequest<I> {
            async fn start(self) -> Result<ContainerAsync<I>> {
                Ok(ContainerAsync(self.0))
            }
        }
    }

    pub struct ContainerAsync<I>(I);

    impl<I> ContainerAsync<I> {
        pub async fn get_host(&self) -> Result<&'static str> {
            Ok("127.0.0.1")
        }

        pub async fn get_host_port_ipv4(&self, _: ContainerPort) -> Result<u16> {
            std::env::var("KAFKA_PORT").map_err(Error::other)?.parse().map_err(Error::other)
        }

        pub async fn stdout_to_vec(&self) -> Result<Vec<u8>> {
            Ok(Vec::new())
        }

        pub async fn stderr_to_vec(&self) -> Result<Vec<u8>> {
            Ok(Vec::new())
        }
    }
}
