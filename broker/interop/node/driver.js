// Drives rocketmq-client-nodejs for the scenarios.
const readline = require('node:readline');
const mq = require('rocketmq-client-nodejs');

// The package does not export these enums.
const [TAG, SQL] = [1, 2];
const [COMMIT, ROLLBACK] = [1, 2];

const { DRIVER_USER: accessKey, DRIVER_SECRET: accessSecret } = process.env;
const config = { endpoints: process.argv[2], namespace: '', requestTimeout: 10_000, sessionCredentials: accessKey && { accessKey, accessSecret } };
const received = new Map();
const deliveries = new Map();
let producer;
let consumer;

const emit = (line) => console.log(`@${JSON.stringify(line)}`);

const describe = (message) => ({
  id: message.messageId,
  topic: message.topic,
  body: message.body.toString(),
  tag: message.tag,
  keys: message.keys,
  properties: Object.fromEntries(message.properties),
  group: message.messageGroup,
  attempt: message.deliveryAttempt,
});

const subscribing = (request) => ({
  ...config,
  consumerGroup: request.group,
  subscriptions: new Map([[request.topic, new mq.FilterExpression(request.filter, request.sql ? SQL : TAG)]]),
});

const messageListener = {
  consume(message) {
    emit({ delivery: describe(message) });
    deliveries.set(message.messageId, (deliveries.get(message.messageId) ?? 0) + 1);
    const fails = deliveries.get(message.messageId) <= Number(message.properties.get('failures') ?? 0);
    return fails ? mq.ConsumeResult.FAILURE : mq.ConsumeResult.SUCCESS;
  },
};

const checker = { check: async (message) => (message.body.toString().startsWith('commit') ? COMMIT : ROLLBACK) };

const operations = {
  async producer(request) {
    producer = new mq.Producer({ ...config, topic: request.topics, checker });
    await producer.startup();
  },
  async send(request) {
    const message = {
      topic: request.topic,
      body: Buffer.from(request.body),
      tag: request.tag,
      keys: request.keys,
      properties: new Map(Object.entries(request.properties ?? {})),
      messageGroup: request.group,
      liteTopic: request.lite,
      deliveryTimestamp: request.deliver_at && new Date(request.deliver_at),
    };
    const transaction = request.transaction && producer.beginTransaction();
    const receipt = await producer.send(message, transaction);
    if (transaction && request.transaction !== 'leave') await transaction[request.transaction]();
    return { id: receipt.messageId, recall: receipt.recallHandle };
  },
  async recall(request) {
    await producer.recallMessage(request.topic, request.handle);
  },
  async simple(request) {
    consumer = new mq.SimpleConsumer({ ...subscribing(request), awaitDuration: request.wait * 1000 });
    await consumer.startup();
  },
  async receive(request) {
    const messages = await consumer.receive(request.max, request.lease * 1000);
    messages.forEach((message) => received.set(message.messageId, message));
    return messages.map(describe);
  },
  ack: (request) => consumer.ack(received.get(request.id)),
  extend: (request) => consumer.changeInvisibleDuration(received.get(request.id), request.lease * 1000),
  push: (request) => new mq.PushConsumer({ ...subscribing(request), messageListener }).startup(),
  async lite(request) {
    const builder = new mq.LitePushConsumerBuilder().setClientConfiguration(config).bindTopic(request.topic);
    const pusher = await builder.setConsumerGroup(request.group).setMessageListener(messageListener).build();
    await pusher.subscribeLite(request.lite);
  },
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    await operations[request.op](request).then(
      (result) => emit({ ok: result ?? null }),
      (error) => emit({ error: String(error) }),
    );
  }
  process.exit(0);
})();
