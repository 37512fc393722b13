<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>reentry</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>grpc</artifactId>

  <dependencies>
    <dependency>
      <groupId>reentry</groupId>
      <artifactId>lines</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client-java</artifactId>
      <version>5.2.2</version>
    </dependency>
  </dependencies>
</project>
