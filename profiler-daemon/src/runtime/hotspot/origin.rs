//! Tells an application's classes from those of the JDK and of common libraries, by their packages.

use crate::model::Origin;

const PLATFORM: &[&str] =
    &["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala.", "clojure.", "groovy."];
#[rustfmt::skip]
const LIBRARIES: &[&str] = &[
    "akka.", "cats.", "ch.qos.", "com.alibaba.", "com.amazonaws.", "com.azure.", "com.codahale.", "com.datastax.",
    "com.esotericsoftware.", "com.fasterxml.", "com.github.benmanes.", "com.google.", "com.hazelcast.", "com.lmax.",
    "com.microsoft.", "com.mongodb.", "com.mysql.", "com.netflix.", "com.newrelic.", "com.oracle.", "com.rabbitmq.",
    "com.squareup.", "com.twitter.", "com.typesafe.", "com.zaxxer.", "datadog.", "feign.", "graphql.", "io.dropwizard.",
    "io.github.resilience4j.", "io.grpc.", "io.helidon.", "io.javalin.", "io.ktor.", "io.lettuce.", "io.micrometer.",
    "io.micronaut.", "io.netty.", "io.opentelemetry.", "io.prometheus.", "io.quarkus.", "io.r2dbc.", "io.reactivex.",
    "io.smallrye.", "io.undertow.", "io.vertx.", "jakarta.", "kotlinx.", "net.bytebuddy.", "okhttp3.", "okio.", "oracle.",
    "org.apache.", "org.aspectj.", "org.bouncycastle.", "org.bson.", "org.codehaus.", "org.eclipse.", "org.elasticsearch.",
    "org.glassfish.", "org.graalvm.", "org.gradle.", "org.h2.", "org.hibernate.", "org.jboss.", "org.jetbrains.", "org.jooq.",
    "org.json.", "org.junit.", "org.mariadb.", "org.mybatis.", "org.objectweb.", "org.openjdk.", "org.postgresql.",
    "org.quartz.", "org.redisson.", "org.slf4j.", "org.springframework.", "org.sqlite.", "org.thymeleaf.", "org.w3c.",
    "org.wildfly.", "org.xnio.", "org.yaml.", "play.", "reactor.", "redis.clients.", "retrofit2.", "software.amazon.",
    "tools.jackson.", "zio.",
];

pub fn of(name: &str, _file: &str) -> Origin {
    let is_in = |packages: &[&str]| packages.iter().any(|package| name.starts_with(package));
    // The VM's stubs have no class.
    if is_in(PLATFORM) || !name.contains('.') {
        Origin::Platform
    } else if is_in(LIBRARIES) {
        Origin::Library
    } else {
        Origin::Application
    }
}
