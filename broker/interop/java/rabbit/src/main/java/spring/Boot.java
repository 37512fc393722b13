package spring;

import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

final class Boot {
  private Boot() {}

  static ConfigurableApplicationContext start(Class<?> program, String url, String... properties) {
    return new SpringApplicationBuilder(program).properties("spring.rabbitmq.addresses=" + url).properties(properties).run();
  }
}
